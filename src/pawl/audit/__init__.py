"""The journal: hash-chained streams of events, the tables derived from them, and verification.

Start reading at `chain` and `journal`. `sealer` signs the log, `verification` checks it, and the
`*_store` modules answer queries.
"""
