"""Turning an OpenAPI document into tool files."""
