"""Advancing runs on several processes that share a PostgreSQL database."""
