"""The sections of pawl.yaml, a module each."""
