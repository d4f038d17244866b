"""The `http` section of a tool's file."""

import re
from typing import Annotated, Literal

from pydantic import Field

from pawl.workspace.fields import Definition, Strings, Upper, Url

PLACEHOLDER = re.compile(r"\{(\w+)\}")


class Http(Definition):
    """An HTTP request. Arguments fill the URL's {placeholders}; the rest are the JSON body or, for GET, the query."""

    method: Annotated[Literal["GET", "POST", "PUT", "PATCH", "DELETE"], Upper] | None = None
    """By default GET for a read and POST for anything else."""
    url: Url
    query: Strings = ()
    """Arguments that go in the query string whatever the method."""
    headers: dict[str, str] = {}
    ca_file: str | None = None
    """A PEM file with the private CA that signed the service's certificate."""
    refusals: tuple[Annotated[int, Field(ge=400, le=599)], ...] | None = None
    """Statuses by which the service says that it changed nothing. By default, every 4xx but 408."""
