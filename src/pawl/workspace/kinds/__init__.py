"""The sections of a tool's file that say how it is reached, a module each."""
