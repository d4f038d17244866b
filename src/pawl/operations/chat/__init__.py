"""Agents as OpenAI-style models."""
