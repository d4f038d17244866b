"""The `console` section of pawl.yaml."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from pawl.workspace.fields import Definition, Duration

_ORIGIN = re.compile(r"(https?://(?:[a-z0-9_.-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?)(?:/console)?/?")


def origin(url: str) -> str:
    """The server's address without a path, whether or not /console was written after it."""
    found = _ORIGIN.fullmatch(url.strip().lower())
    if not found or not 0 < int(found[2] or 80) < 2**16:
        raise ValueError("this is not a server's address. Write it like https://pawl.example.com, without a path.")
    return found[1].removesuffix(":443" if found[1].startswith("https") else ":80")


class Console(Definition):
    """How people reach the console."""

    url: Annotated[str, AfterValidator(origin)] | None = None
    """The address that browsers use for this server, such as https://pawl.example.com."""
    session: Annotated[Duration, Field(ge=60)] = 12 * 3600.0
    """How long a sign-in lasts."""
