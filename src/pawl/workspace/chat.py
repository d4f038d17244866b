"""Agents offered as OpenAI-style models."""

from pawl.workspace.fields import Definition


class Chat(Definition):
    """Agents offered as OpenAI-style models."""
