"""Tools with `browser`: Chromium, seen as a numbered outline and held to the listed hosts."""

from pawl.tools.browser.backend import Browsers

__all__ = ["Browsers"]
