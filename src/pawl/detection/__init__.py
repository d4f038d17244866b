"""Finding personal data and secrets in text. No I/O, and no memory of what was found."""
