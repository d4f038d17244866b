"""Every text of the console has its Chinese, and no translation is left over."""

import re
import string
import tomllib
from collections import defaultdict
from pathlib import Path

import pytest

import pawl.console
from pawl.console.language import catalog, choose

FOLDER = Path(pawl.console.__file__).parent
_TEXT = r'"((?:[^"\\]|\\.)*)"'
_MARKED = re.compile(rf"(?<![\w.])(?:[_N]\(\s*|_n\(\s*{_TEXT},\s*){_TEXT}")


def marked():
    files = (*FOLDER.glob("*.py"), *FOLDER.glob("templates/*.html"))
    return {found[2] for file in files for found in _MARKED.finditer(file.read_text())}


def placeholders(text):
    return {name for _, name, _, _ in string.Formatter().parse(text) if name}


def test_each_text_is_translated_with_the_same_placeholders():
    chinese = catalog("zh")

    assert (sorted(marked() - chinese.keys()), sorted(chinese.keys() - marked())) == ([], [])
    assert [text for text in chinese if placeholders(text) != placeholders(chinese[text])] == []


def test_no_two_pages_translate_one_text_differently():
    translations = defaultdict(set)
    for file in FOLDER.glob("locales/zh/*.toml"):
        for text, translated in tomllib.loads(file.read_text()).items():
            translations[text].add(translated)

    assert {text: found for text, found in translations.items() if len(found) > 1} == {}


@pytest.mark.parametrize(
    ("chosen", "accepted", "language"),
    [
        (None, "zh-CN,zh;q=0.9,en;q=0.8", "zh"),
        (None, "de, en;q=0.8, zh;q=0.5", "en"),
        ("en", "zh", "en"),
        ("x", "", "en"),
    ],
)
def test_a_choice_comes_before_the_browsers_language(chosen, accepted, language):
    assert choose(chosen, accepted) == language
