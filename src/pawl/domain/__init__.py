"""Events, the state of a run and the contracts between the layers. Nothing here does I/O.

Start at `events`, then `run` and `fold`, which derives a run's state from its events.
"""
