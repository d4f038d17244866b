"""Sends prompts to OpenAI-compatible servers, and runs embedded models. Start reading at `runtime`."""
