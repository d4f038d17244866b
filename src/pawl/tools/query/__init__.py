"""Tools with `query`: a read-only SQL statement that the model writes."""
