"""What features add to the console shares one namespace, in which a repeated name would hide another."""

from collections import Counter
from importlib import resources

import pytest

from pawl.console import parts


def repeated(names):
    return [name for name, count in Counter(names).items() if count > 1]


@pytest.mark.parametrize("folder", ["templates", "static"])
def test_no_two_features_have_a_file_of_one_name(folder):
    packages = parts.packages_with(folder)
    names = [file.name for package in packages for file in (resources.files(package) / folder).iterdir()]

    assert (repeated(names), len(packages) > 1) == ([], True)


@pytest.mark.parametrize("kind", ["labels", "notices", "shortcuts"])
def test_no_two_features_declare_one_name(kind):
    assert repeated(name for feature in parts.declared() for name in getattr(feature, kind)) == []


def test_menu_entries_differ_in_name_and_position():
    assert repeated(entry.name for entry in parts.menu()) == []
    assert repeated(entry.position for entry in parts.menu()) == []
