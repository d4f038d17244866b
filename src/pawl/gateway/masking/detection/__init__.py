"""Finding personal data and secrets in text. It keeps no memory of what was found."""
