"""What auditors do with the journal, and what becomes of it over time."""
