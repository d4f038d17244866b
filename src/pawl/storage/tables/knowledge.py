"""Company knowledge. The vector index is built from these."""
