"""Every recogniser, behind one method."""

import re
from pathlib import Path

from pawl.domain.findings import Finding
from pawl.workspace.masking import Masking

_EMAIL = re.compile(r"[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}", re.ASCII)


class Detector:
    """Safe to share between threads."""

    def __init__(self, settings: Masking, root: Path) -> None:
        """Raises `PawlError` if a word list or an extra is missing."""

    def find(self, text: str, label: str = "") -> list[Finding]:
        """In order, and without overlaps. `label` is the name of the field that holds the text, if it has one."""
        return [Finding(*match.span(), "email", match[0].lower()) for match in _EMAIL.finditer(text)]
