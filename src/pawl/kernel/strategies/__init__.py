"""Strategies, which choose a run's next move as a pure function of its state."""
