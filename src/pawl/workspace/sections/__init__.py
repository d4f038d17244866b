"""The keys of the larger sections of pawl.yaml that Pawl's core reads. Features keep theirs in their `config.py`."""
