"""Erasing a person: finding every copy of what is known of them, destroying it, and saying what remains."""
