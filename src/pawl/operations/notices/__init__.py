"""Telling people and systems that something waits."""
