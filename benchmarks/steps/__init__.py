"""The cost of a step, beside ungoverned peers."""
