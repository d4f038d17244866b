"""Failures that a person can act on. Each message names the cause and the remedy."""

import difflib
from collections.abc import Iterable


class PawlError(Exception):
    """The base of every expected failure. It is shown without a traceback."""

    status = 500
    """The HTTP status with which the API answers this error."""
    code = "setup_error"
    """A stable name for the cause, for programs and tests. Messages may be reworded, but a released code stays."""

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        if code:
            self.code = code


class InvalidRequest(PawlError):
    """The request is malformed, or asks for something impossible."""

    status = 422


class Unauthenticated(PawlError):
    """The caller gave no key or token, or one that is unknown, expired or revoked."""

    status = 401


class Forbidden(PawlError):
    """The caller's roles do not permit the requested action."""

    status = 403


class NotFound(PawlError):
    """The thing asked for does not exist, or the caller may not know of it."""

    status = 404


class Gone(NotFound):
    """The thing asked for existed, and has been erased."""

    status = 410


class Conflict(PawlError):
    """The request conflicts with the current state, such as a vote on an approval that has closed."""

    status = 409


class RunFailed(PawlError):
    """The run that a chat request waited for failed or was killed. The code is the reason that the run ended."""

    status = 424


class OverQuota(PawlError):
    """A quota is used up, so the request was refused and changed nothing."""

    status = 429

    def __init__(self, message: str, retry_after: int, *, code: str) -> None:
        super().__init__(message, code=code)
        self.retry_after = retry_after
        """The seconds until the quota has room again."""


class Unavailable(PawlError):
    """The database or the identity provider cannot be used. Nothing was acknowledged; try again."""

    status = 503
    code = "unavailable"


class NotDelivered(PawlError):
    """An outside service did not accept what Pawl sent. A retry may work once it is up or the settings are fixed."""

    code = "not_delivered"

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """The seconds that the outside service asked Pawl to wait before a retry, or None if it did not say."""


def agent_not_found(name: str, known: Iterable[str]) -> NotFound:
    """Return the error for an unknown agent, with a suggestion from the `known` names."""
    return NotFound(f"There is no agent {name[:80]!r}. {suggest(name, known)}", code="agent_not_found")


def unreadable_event(stream: str, seq: int) -> PawlError:
    """Return the error for a journal event whose payload is missing or cannot be parsed."""
    return PawlError(f"Event {seq} of {stream} cannot be read. Run `pawl audit verify`.", code="journal_damaged")


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence for an error that offers the closest known name, or lists the choices."""
    names = {name.lower(): name for name in sorted(known)}
    if close := difflib.get_close_matches(word[:100].lower(), names, n=1):
        return f"Did you mean '{names[close[0]]}'?"
    if not names:
        return "There are none to choose from."
    return f"Choose from: {', '.join(list(names.values())[:20])}{', …' if len(names) > 20 else ''}."


class ExpressionError(ValueError):
    """A CEL expression cannot be compiled or evaluated. The message never quotes a variable's value."""
