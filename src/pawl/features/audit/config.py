"""The `audit` and `retention` sections of pawl.yaml."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, field_validator

from pawl.workspace.fields import Definition, Duration, OneOrMany, is_url
from pawl.workspace.settings import SettingsPart


def _check_place(place: str) -> str:
    usable = urlsplit(place).hostname if is_url(place) else place.strip() and "://" not in place and "\0" not in place
    if not usable:
        raise ValueError("this cannot be a witness. Give a folder's path, or an address like https://host/path.")
    return place


class AuditConfig(Definition):
    """How often the journal's Merkle tree head is signed, and where copies of it are sent."""

    checkpoint_every: Duration = 60.0
    """How often a server adds new events to the Merkle tree and signs its head (a checkpoint)."""
    witnesses: Annotated[tuple[Annotated[str, AfterValidator(_check_place)], ...], OneOrMany] = ()
    """Where each signed tree head is copied for safekeeping: folders, and URLs that accept a PUT."""


class AuditSettings(SettingsPart):
    """The part of pawl.yaml that belongs to auditing."""

    audit: AuditConfig = AuditConfig()
    retention: Duration | None = None
    """How long after a run ends its content is erased from the log, with a unit, such as 90d. By default, never."""

    @field_validator("retention", mode="before")
    @classmethod
    def _retention_has_a_unit(cls, age: object) -> object:
        if age is not None and not str(age).strip()[-1:].isalpha():
            raise ValueError("a bare number is seconds, which would erase nearly everything. Write it like 90d.")
        return age
