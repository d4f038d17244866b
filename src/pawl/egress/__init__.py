"""Which addresses a connection may be opened to."""
