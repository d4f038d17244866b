"""Signs the short-lived tokens with which tools tell an API who is calling."""

import math
import secrets
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path

from joserfc import jwt

from pawl.domain.errors import Conflict
from pawl.domain.values import JsonObject
from pawl.net.issuer_keys import Key, OwnKeys, mounted_key
from pawl.workspace.sections.issuing import Issuing

_CLOCKS_DIFFER = 5
"""Seconds by which a token is dated back. Libraries refuse one from the future, and allow no leeway by default."""


class Issuer:
    """The keys are read anew whenever their files change, so every process follows a rotation at once."""

    def __init__(self, settings: Callable[[], Issuing], root: Path, state: Path, clock: Callable[[], datetime]) -> None:
        self._settings, self._root, self._clock = settings, root, clock
        self.own = OwnKeys(state / "keys")

    @cached_property
    def settings(self) -> Issuing:
        return self._settings()

    def sign(self, audience: str, claims: JsonObject) -> str:
        """Without a `sub` among the claims, Pawl speaks for itself. Raises `PawlError`."""
        key, now = self._in_use()[0], math.floor(self._clock().timestamp())
        own = {"iss": self.settings.url, "aud": audience, "jti": secrets.token_urlsafe(16)}
        times = {"iat": now - _CLOCKS_DIFFER, "exp": now + math.ceil(self.settings.lifetime)}
        header = {"typ": "JWT", "kid": key.id, "alg": key.algorithm}  # in this order: see `Key.id`
        return jwt.encode(header, {"sub": self.settings.url} | claims | own | times, key.jwk, [key.algorithm])

    def published(self) -> list[Key]:
        """The signing one first. There are none until the issuer has a `url`. Raises `PawlError`."""
        if not self.settings.url:
            return []
        now, by_id = self._clock(), dict[str, Key]()
        for key in (*self._in_use(), *(mounted_key(self._root, name, "listed") for name in self.settings.also_publish)):
            if key.until is None or key.until > now:
                by_id.setdefault(key.id, key)
        return list(by_id.values())

    def rotate(self, record: Callable[[Key], None], *, revoke: bool = False) -> None:
        """`record` is given the key that will sign, before it does."""
        self._require_a_name()
        if self.settings.key_file:
            raise Conflict(
                f"The key is yours, in {self.settings.key_file}. Replace that file, "
                "and list the old key under issuer.also_publish for a while.",
                code="key_not_managed",
            )
        self.own.rotate(self._clock(), None if revoke else timedelta(seconds=self.settings.overlap), record)

    def _in_use(self) -> list[Key]:
        self._require_a_name()
        name = self.settings.key_file
        return [mounted_key(self._root, name, "signing")] if name else self.own.load()

    def _require_a_name(self) -> None:
        if not self.settings.url:
            raise Conflict(
                "Pawl signs no tokens yet. Add issuer: {url: https://pawl.example.com} to pawl.yaml.",
                code="feature_disabled",
            )
