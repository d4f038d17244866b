"""Alembic migrations. A released one is never edited: add another, and list it in `schema.REVISIONS`."""
