"""The journal: hash-chained streams of events, the tables derived from them, and verification.

Start at `chain` and `journal`. `sealer` signs the log, `verification` checks it, and `*_store` modules query it.
"""
