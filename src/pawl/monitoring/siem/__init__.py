"""Streaming the journal to a SIEM."""
