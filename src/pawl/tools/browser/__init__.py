"""Tools with `browser`: Chromium, limited to listed hosts. The model sees pages as text with numbered elements."""
