"""Tools with `sql`: a fixed SQL statement, with values from the model."""
