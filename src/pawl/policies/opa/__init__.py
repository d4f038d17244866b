"""Rego policies, evaluated by Open Policy Agent."""
