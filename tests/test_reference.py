"""docs/reference/ is generated from the code, and has to match it."""

import pytest

from pawl.domain.events import event_types
from scripts.reference_pages import FOLDER, page_names, render_page
from scripts.reference_pages._types import nested_models
from scripts.reference_pages.http import openapi
from scripts.reference_pages.settings import CHAPTERS, description_of, keys_of


@pytest.mark.parametrize("name", page_names())
def test_the_page_is_up_to_date(name):
    is_current = (FOLDER / f"{name}.md").read_text(encoding="utf-8") == render_page(name)

    assert is_current, f"docs/reference/{name}.md is stale. Run `make reference`, and commit the result."


def test_every_route_is_described():
    routes = {f"{method} {path}": each for path, ops in openapi()["paths"].items() for method, each in ops.items()}

    assert "post /v1/runs" in routes
    assert [name for name, route in routes.items() if len(route.get("description", "").split()) < 4] == []


def test_every_page_has_a_generator():
    assert sorted(path.stem for path in FOLDER.iterdir()) == page_names()


def test_every_key_of_the_workspace_files_has_a_description():
    models = [chapter.model for chapter in CHAPTERS]
    missing = []
    for model in models:
        for key, field in keys_of(model).items():
            if not description_of(field):
                missing.append(f"{model.__name__}.{key}")
            models += [inner for inner, _ in nested_models(field.annotation) if inner not in models]

    assert len(models) > len(CHAPTERS)
    assert not missing, "Write a docstring below each of these fields."


def test_every_event_has_a_description():
    missing = [name for name, event in event_types().items() if not event.__doc__]

    assert not missing, "Give each of these events a docstring that says what happened."
