"""Strategies (ReAct, flows and teams), which choose what a run does next as a pure function of its state."""
