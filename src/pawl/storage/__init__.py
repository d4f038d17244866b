"""Databases, transactions, locks and migrations. Start reading at `database`."""
