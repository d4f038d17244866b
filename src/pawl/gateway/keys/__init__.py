"""Pawl's own keys, and where they are kept."""
