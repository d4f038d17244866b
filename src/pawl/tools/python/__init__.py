"""Tools with `python`: a function in the workspace."""
