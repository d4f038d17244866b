"""The data gateway: who is calling, what they may see and use, and the masking of what enters."""
