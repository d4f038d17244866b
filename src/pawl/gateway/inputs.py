"""Checking what people send: texts, names, ids, times and page sizes."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from pawl.audit.actors import find_actor
from pawl.domain.errors import InvalidRequest, NotFound
from pawl.domain.values import Json, NotJson, storable, to_json
from pawl.storage.sql import PageRequest
from pawl.workspace.fields import NAME, parse_duration

MAX_COMMENT_CHARS = 4_000
MAX_TEXT_CHARS = 200_000
DEFAULT_PAGE = 50
MAX_PAGE = 500

_DAYS_AGO = {"today": 0, "yesterday": 1}
_USER_ID = re.compile(r"[^\s\x00-\x1f\x7f]{1,128}")


def text(label: str, value: str, limit: int = MAX_COMMENT_CHARS, *, required: bool = False) -> str:
    """Check a text's length, and return it fit to store. `label` names the text in an error."""
    if required and not value.strip():
        raise InvalidRequest(f"The {label} is empty. Give one.", code="value_required")
    if len(value) > limit:
        message = f"The {label} has {len(value):,} characters, and the limit is {limit:,}. Shorten it."
        raise InvalidRequest(message, code="too_large")
    return cleaned(value)


def cleaned(value: str) -> str:
    """Return a text with the characters that SQLite or PostgreSQL cannot store, such as NUL, replaced."""
    return str(storable(value.replace("\0", "\ufffd")))  # PostgreSQL's text cannot hold a NUL


def json_value(label: str, value: Json) -> Json:
    try:
        plain = storable(value)
    except NotJson as error:
        raise InvalidRequest(f"The {label} cannot be kept: {error}. Send plain JSON.", code="invalid_value") from None
    text(label, to_json(plain), MAX_TEXT_CHARS)
    return plain


def name(label: str, value: str) -> str:
    if not NAME.fullmatch(value):
        message = f"{value[:80]!r} cannot be a {label}. Use up to 64 letters, digits, '_', '-' and '.'."
        raise InvalidRequest(message, code="invalid_name")
    return value


def user_id(value: str) -> str:
    if not (_USER_ID.fullmatch(value) and value.isprintable()):
        message = f"{value[:80]!r} cannot be a user. Use up to 128 visible characters without spaces."
        raise InvalidRequest(message, code="invalid_name")
    return value


def actor_of(connection: sa.Connection, tenant: str, user: str) -> str:
    """Return the opaque audit log id for a user name, in any letter case. Raises `NotFound`."""
    if actor := find_actor(connection, tenant, user_id(user)) or find_actor(connection, tenant, user.lower()):
        return actor
    raise NotFound(f"There is no user '{user}' in this tenant. `pawl keys list` shows them.", code="user_not_found")


def known_id(label: str, value: str) -> str:
    """Return an id unchanged if it is well formed. Otherwise raise `NotFound`, without querying the database."""
    if not NAME.fullmatch(value):
        raise NotFound(f"There is no {label} {value[:80]!r}. Check the id.", code="id_not_found")
    return value


def page(cursor: str | None, limit: int) -> PageRequest:
    """Validate the cursor and page size of a request for a list, and return them as a `PageRequest`."""
    if not 1 <= limit <= MAX_PAGE:
        raise InvalidRequest(f"The limit must be from 1 to {MAX_PAGE}.", code="invalid_limit")
    return PageRequest(name("cursor", cursor) if cursor else None, limit)


def parse_moment(text: str, now: datetime, zone: ZoneInfo, *, end: bool = False) -> datetime:
    """Read a time such as `2026-03-01`, `yesterday` or `2h`. Raises `InvalidRequest`.

    A day stands for its start or, as the `end` of a range, for the start of the next day.
    """
    try:
        moment = _read_time(text.strip().lower(), now, zone)
        if not isinstance(moment, datetime):
            moment = datetime.combine(moment + timedelta(days=end), time.min)
        return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)
    except (ValueError, OverflowError):
        examples = "2026-03-01, '2026-03-01 14:30', 2026-03-01T14:30:00Z, today, yesterday or 2h"
        raise InvalidRequest(f"{text[:80]!r} is not a time. Write it like {examples}.", code="invalid_time") from None


def _read_time(text: str, now: datetime, zone: ZoneInfo) -> date | datetime:
    if text == "now":
        return now
    if text in _DAYS_AGO:
        return now.astimezone(zone).date() - timedelta(days=_DAYS_AGO[text])
    if age := re.fullmatch(r"(.*[smhd])( ago)?", text):
        return now - timedelta(seconds=parse_duration(age[1]))
    iso = text.upper().replace("/", "-")
    with suppress(ValueError):
        return date.fromisoformat(iso)
    return datetime.fromisoformat(iso)
