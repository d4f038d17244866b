"""All of a run's I/O: its transaction, its driver, requests to models and tools, dispatch and background jobs."""
