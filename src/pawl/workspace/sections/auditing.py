"""The `audit` section of pawl.yaml."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

from pawl.workspace.fields import Definition, Duration, OneOrMany


def is_url(place: str) -> bool:
    return bool(re.match(r"https?://", place, re.IGNORECASE))


def _check_place(place: str) -> str:
    usable = urlsplit(place).hostname if is_url(place) else place.strip() and "://" not in place and "\0" not in place
    if not usable:
        raise ValueError("this cannot be a witness. Give a folder's path, or an address like https://host/path.")
    return place


class Auditing(Definition):
    """How the journal is sealed."""

    checkpoint_every: Duration = 60.0
    """How often a server seals the events that are new."""
    witnesses: Annotated[tuple[Annotated[str, AfterValidator(_check_place)], ...], OneOrMany] = ()
    """Where checkpoints are copied: folders, relative to the workspace, and URLs that take a PUT."""
