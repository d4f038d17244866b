"""Trying agents without touching production: golden sets, replay of runs, and the history of versions."""
