"""How fast the console answers over a large journal."""
