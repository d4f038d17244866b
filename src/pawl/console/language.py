"""Translates the console into Simplified Chinese, from the gettext catalogues `locales/zh.po`.

A feature's catalogue holds its own texts, and the console's also holds those that several features share.
"""

import io
from functools import cache
from gettext import GNUTranslations, NullTranslations
from importlib import resources
from typing import Literal, TypeAlias

from babel import negotiate_locale
from markupsafe import Markup, escape

from pawl.console.parts import packages_with

Language: TypeAlias = Literal["en", "zh"]

TAGS: dict[Language, str] = {"en": "en", "zh": "zh-Hans"}


def N_(text: str) -> str:  # noqa: N802
    """Mark a text for translation, and return it unchanged. It is translated when a page shows it."""
    return text


def choose_language(chosen: str | None, accept_language: str) -> Language:
    """Return the language that the user chose, or else the first supported one that their browser accepts."""
    accepted = [item.partition(";")[0].strip() for item in accept_language[:500].lower().split(",")]
    best = negotiate_locale([chosen or "", *accepted], TAGS, sep="-", aliases={})
    return best if best in TAGS else "en"


def gettext(language: Language, text: str) -> str:
    """Return the translation of a text, or the text itself if there is none."""
    return _translations(language).gettext(text) if text else ""  # the empty id stands for a catalogue's header


def translate(language: Language, text: str, /, **values: object) -> Markup:
    """Translate a text to HTML and fill in its `{fields}`. Values are escaped, unless they are markup already."""
    return escape(gettext(language, text)).format(**values)


def translate_count(language: Language, one: str, many: str, n: int, /, **values: object) -> Markup:
    """Translate like `translate`, in the plural form for `n`, which also fills in `{n}`."""
    return escape(_translations(language).ngettext(one, many, n)).format(n=f"{n:,}", **values)


@cache
def _translations(language: Language) -> NullTranslations:
    """Merge all catalogues of a language and compile them in memory, so that no build step is needed."""
    if language == "en":
        return NullTranslations()
    from babel.messages import Catalog, mofile, pofile

    merged = Catalog(language, fuzzy=False)
    for package in packages_with("locales"):
        with (resources.files(package) / "locales" / f"{language}.po").open("rb") as file:
            for message in pofile.read_po(file):
                if message.id:
                    merged[message.id] = message
    compiled = io.BytesIO()
    mofile.write_mo(compiled, merged)
    compiled.seek(0)
    return GNUTranslations(compiled)
