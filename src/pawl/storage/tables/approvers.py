"""Routing approvals."""
