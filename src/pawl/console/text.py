"""Renders text from people, models and tools as escaped HTML in which no character is invisible."""

import json
import re
import unicodedata

from markupsafe import Markup, escape

from pawl.domain.placeholders import PLACEHOLDER
from pawl.domain.values import Json

_SUSPECT = re.compile(rf"{PLACEHOLDER.pattern}|[^\n\t -~\u4e00-\u9fa5]")
_LIKE_JSON = re.compile(rf'(?!{PLACEHOLDER.pattern})[\[{{"]|(true|false|null|-?[0-9.]+(e[+-]?[0-9]+)?|)$')
_UNSEEN_CATEGORIES = {"Cc", "Cf", "Cn", "Co", "Cs", "Zl", "Zp", "Zs"}
_UNSEEN_LETTERS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc\U000e0100-\U000e01ef]"
)
"""Invisible characters that Unicode classifies as letters, marks or symbols: fillers and variation selectors."""


def safe_text(value: Json, run: str | None = None, limit: int | None = None) -> Markup:
    """Return a value as HTML, with invisible and direction-changing characters replaced by their code points.

    Placeholders become badges or, if their `run` is given, buttons that reveal the real value. Anything but a string is
    shown as JSON.
    """
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
    if limit is not None and len(text) > limit:
        text = text[:limit] + "…"

    def shown(found: re.Match[str]) -> str:
        if len(found[0]) > 1:
            return _chip(found[0], run)
        return f'<span class="unseen">U+{ord(found[0]):04X}</span>' if _is_unseen(found[0]) else found[0]

    return Markup('<bdi class="text">{}</bdi>').format(Markup(_SUSPECT.sub(shown, escape(text.replace("\r\n", "\n")))))


def unambiguous(value: Json) -> str:
    """Format a tool call's argument for display. A string is quoted if it looks like JSON, or has a space at an end."""
    if isinstance(value, str) and value == value.strip() and not _LIKE_JSON.match(value):
        return value
    return f'"{value}"' if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def hides_characters(value: Json) -> bool:
    return 'class="unseen"' in safe_text(value)


def _is_unseen(character: str) -> bool:
    return unicodedata.category(character) in _UNSEEN_CATEGORIES or bool(_UNSEEN_LETTERS.match(character))


def _chip(placeholder: str, run: str | None) -> str:
    if run is None:
        return f'<span class="chip">{placeholder[1:-1]}</span>'
    about = f'data-run="{escape(run)}" data-token="{placeholder}" aria-describedby="reveal-hint"'
    return f'<button type="button" class="chip" {about}>{placeholder[1:-1]}</button>'
