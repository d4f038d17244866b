"""All of a run's I/O: transactions, requests to models and tools, dispatch and background jobs.

Start reading at `system`, which builds the parts, and at `driver`, which advances one run.
"""
