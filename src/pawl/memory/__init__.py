"""What agents can look up: company knowledge, with SQL as the truth and Qdrant as the index."""
