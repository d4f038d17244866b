"""Replacing personal data and secrets with placeholders, and keeping the values in the vault."""
