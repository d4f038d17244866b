"""The generators of docs/reference/.

Each module NAME.py has a function `render()` that returns the Markdown of NAME.md, from its title on. Modules whose
names start with an underscore are shared code.
"""

import importlib
import pkgutil
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[2] / "docs" / "reference"

_NOTICE = "*This page is generated from the code by `make reference`. Edit the source's docstrings, not this file.*"


def page_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]


def render_page(name: str) -> str:
    """Return the text of a page, with the notice that it is generated below its title."""
    title, _, body = importlib.import_module(f"{__name__}.{name}").render().partition("\n")
    return f"{title}\n\n{_NOTICE}\n\n{body.strip()}\n"
