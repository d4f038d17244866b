"""Which addresses a connection may be opened to, by which way, and with what proof."""
