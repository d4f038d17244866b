"""Hit rate and speed of company knowledge."""
