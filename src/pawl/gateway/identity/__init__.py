"""Authentication and authorization: who someone is, and what they may do.

Start at `authentication` for API keys and tokens, and at `access` for roles and permissions.
"""
