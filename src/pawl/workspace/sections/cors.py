"""The `cors` section of pawl.yaml."""

from typing import Annotated

from pydantic import AfterValidator

from pawl.workspace.fields import Definition, OneOrMany
from pawl.workspace.sections.console import origin


def _page_origin(url: str) -> str:
    if "*" in url:
        raise ValueError("a wildcard would let pages that you do not know call the API. List each origin in full.")
    try:
        return origin(url)
    except ValueError:
        raise ValueError("this is not an origin. Write it like https://chat.example.com, without a path.") from None


class Cors(Definition):
    """Which web pages may call the API."""

    origins: Annotated[tuple[Annotated[str, AfterValidator(_page_origin)], ...], OneOrMany] = ()
    """Each like https://chat.example.com. By default, none."""
