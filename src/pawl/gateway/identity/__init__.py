"""Authentication and authorization: who someone is, and what they may do."""
