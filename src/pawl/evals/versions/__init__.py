"""Each agent's versions: their history, the differences between them, and putting one back."""
