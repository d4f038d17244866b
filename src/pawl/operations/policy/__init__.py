"""Trying a policy, and putting it in force."""
