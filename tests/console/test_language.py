"""Every text of the console has its Chinese, and no translation is left over."""

import string
from collections import defaultdict
from importlib import resources

import pytest
from babel.messages import extract, pofile

from pawl import registry
from pawl.console.language import choose_language, gettext, translate, translate_count

SHELL = "pawl.console"
FEATURES = [feature.package for feature in registry.features() if feature.package != "pawl"]


@pytest.fixture(scope="module")
def marked():
    """The texts that each package marks for translation. One with a plural is a pair."""
    sources = [("*.py", "python"), ("templates/*.html", "jinja2")]
    options = {"templates/*.html": {"silent": "false"}}
    keywords = {"_": None, "N_": None, "_n": (1, 2)}
    return {
        package: {
            found[2] for found in extract.extract_from_dir(str(resources.files(package)), sources, options, keywords)
        }
        for package in (SHELL, *FEATURES)
    }


@pytest.fixture(scope="module")
def catalogs():
    """Each package's translations. Chinese has one plural form."""
    found = {package: {} for package in (SHELL, *FEATURES)}
    for package, translations in found.items():
        if (path := resources.files(package) / "locales" / "zh.po").is_file():
            with path.open("rb") as file:
                for message in pofile.read_po(file, abort_invalid=True):
                    if message.id and not message.fuzzy:
                        translations[message.id] = message.string[0] if message.pluralizable else message.string
    return found


def fields(text):
    return {name for _, name, _, _ in string.Formatter().parse(text) if name}


def test_each_text_is_in_its_own_catalogue_or_the_shared_one(marked, catalogs):
    missing = {package: texts - catalogs[package].keys() - catalogs[SHELL].keys() for package, texts in marked.items()}

    assert {package: texts for package, texts in missing.items() if texts} == {}


def test_no_translation_is_unused(marked, catalogs):
    used = marked | {SHELL: set().union(*marked.values())}
    unused = {package: catalog.keys() - used[package] for package, catalog in catalogs.items()}

    assert {package: texts for package, texts in unused.items() if texts} == {}


def test_each_translation_is_in_force_and_has_the_fields_of_its_text(catalogs):
    for catalog in catalogs.values():
        for text, chinese in catalog.items():
            english = text if isinstance(text, str) else text[1]
            assert (bool(chinese), fields(chinese)) == (True, fields(english)), text
            assert gettext("zh", text if isinstance(text, str) else text[0]) == chinese


def test_no_two_catalogues_translate_one_text_differently(catalogs):
    translations = defaultdict(set)
    for catalog in catalogs.values():
        for text, chinese in catalog.items():
            translations[text].add(chinese)

    assert {text: found for text, found in translations.items() if len(found) > 1} == {}


@pytest.mark.parametrize(
    ("language", "n", "shown"),
    [
        ("en", 1, "One more switch is on."),
        ("en", 1200, "1,200 more switches are on."),
        ("zh", 1, "另有 1 个开关已开启。"),
        ("zh", 2, "另有 2 个开关已开启。"),
    ],
)
def test_a_count_takes_the_plural_form_of_its_language(language, n, shown):
    assert translate_count(language, "One more switch is on.", "{n} more switches are on.", n) == shown


def test_a_text_without_a_translation_stays_and_is_escaped_with_its_values():
    assert translate("zh", "<i>{name}", name="<b>") == "&lt;i&gt;&lt;b&gt;"
    assert gettext("zh", "") == ""


@pytest.mark.parametrize(
    ("chosen", "accepted", "language"),
    [
        (None, "zh-CN,zh;q=0.9,en;q=0.8", "zh"),
        (None, "ZH-Hant-TW", "zh"),
        (None, "de, en;q=0.8, zh;q=0.5", "en"),
        ("en", "zh", "en"),
        ("x", "", "en"),
    ],
)
def test_a_choice_comes_before_the_browsers_language(chosen, accepted, language):
    assert choose_language(chosen, accepted) == language
