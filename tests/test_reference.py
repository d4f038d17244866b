"""docs/reference/ is generated from the code, and has to match it."""

import pytest

from scripts.reference_pages import FOLDER, page_names, render_page


@pytest.mark.parametrize("name", page_names())
def test_the_page_is_up_to_date(name):
    is_current = (FOLDER / f"{name}.md").read_text(encoding="utf-8") == render_page(name)

    assert is_current, f"docs/reference/{name}.md is stale. Run `make reference`, and commit the result."


def test_every_page_has_a_generator():
    assert sorted(path.stem for path in FOLDER.iterdir()) == page_names()
