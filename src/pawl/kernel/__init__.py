"""The agent loop, which decides what a run does next, and the gate, which checks every tool call."""
