"""The `console` and `cors` sections of pawl.yaml, which say how browsers reach Pawl."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from pawl.workspace.fields import Definition, Duration, OneOrMany

_ORIGIN = re.compile(r"(https?://(?:[a-z0-9_.-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?)(?:/console)?/?")


def origin(url: str) -> str:
    """Return a server's address without a path or default port. A trailing /console is dropped. Raises `ValueError`."""
    found = _ORIGIN.fullmatch(url.strip().lower())
    if not found or not 0 < int(found[2] or 80) < 2**16:
        raise ValueError("this is not a server's address. Write it like https://pawl.example.com, without a path.")
    return found[1].removesuffix(":443" if found[1].startswith("https") else ":80")


class Console(Definition):
    """The console's address and sessions."""

    url: Annotated[str, AfterValidator(origin)] | None = None
    """The address that browsers use for this server, such as https://pawl.example.com."""
    session: Annotated[Duration, Field(ge=60)] = 12 * 3600.0
    """How long a sign-in lasts."""


def _page_origin(url: str) -> str:
    if "*" in url:
        raise ValueError("a wildcard would let pages that you do not know call the API. List each origin in full.")
    try:
        return origin(url)
    except ValueError:
        raise ValueError("this is not an origin. Write it like https://chat.example.com, without a path.") from None


class Cors(Definition):
    """Which web pages may call the API under /v1. Cookies are never accepted there."""

    origins: Annotated[tuple[Annotated[str, AfterValidator(_page_origin)], ...], OneOrMany] = ()
    """The origins that are allowed, each like https://chat.example.com. There are no wildcards."""
