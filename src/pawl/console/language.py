"""English and Simplified Chinese. The English text is the key, and each page keeps its translations in a file."""

import re
import tomllib
from functools import cache
from importlib import resources
from typing import Literal, TypeAlias

from markupsafe import Markup, escape

Language: TypeAlias = Literal["en", "zh"]

TAGS: dict[Language, str] = {"en": "en", "zh": "zh-Hans"}


def N(text: str) -> str:  # noqa: N802
    """Marks a text that is translated later, when it is known for whom."""
    return text


def choose(chosen: str | None, accepted: str) -> Language:
    """The person's own choice, or else the first of the two in their browser's Accept-Language."""
    for tag in (chosen or "", *re.findall(r"(?:^|,)\s*([A-Za-z]+)", accepted[:500])):
        for language in TAGS:
            if tag.lower() == language:
                return language
    return "en"


@cache
def catalog(language: Language) -> dict[str, str]:
    if language == "en":
        return {}
    files = sorted((resources.files("pawl.console") / "locales" / language).iterdir(), key=lambda file: file.name)
    return {text: translated for file in files for text, translated in tomllib.loads(file.read_text("utf-8")).items()}


def translate(language: Language, text: str, /, **values: object) -> Markup:
    """Values are escaped, unless they are markup already."""
    return escape(catalog(language).get(text, text)).format(**values)


def translate_count(language: Language, one: str, many: str, n: int, /, **values: object) -> Markup:
    """Chinese has one form, which is filed under `many`."""
    return translate(language, one if n == 1 and language == "en" else many, n=f"{n:,}", **values)
