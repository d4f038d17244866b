"""Tools with `sandbox`: Python that the model writes, run under bubblewrap."""
