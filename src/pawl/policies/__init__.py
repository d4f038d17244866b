"""Evaluates the rules that allow a tool call, deny it or ask a person. Start reading at `policy`."""
