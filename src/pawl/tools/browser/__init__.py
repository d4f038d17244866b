"""Tools with `browser`: Chromium, seen as a numbered outline and held to the listed hosts."""
