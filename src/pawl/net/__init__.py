"""Outbound connections: which addresses may be reached, by which route, and with which credentials."""
