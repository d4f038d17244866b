"""Tools with `http`: one request to a service."""
