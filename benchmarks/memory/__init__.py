"""How well long-term memory recalls."""
