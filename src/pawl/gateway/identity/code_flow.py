"""OpenID Connect's authorization code flow, with PKCE.

An attempt is one secret, which the browser keeps in a cookie. The state, the nonce and the verifier are derived from
it, so all three are bound to that browser, and a stranger who starts attempts makes the server store nothing.
"""

import base64
import hmac
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING
from urllib.parse import quote

from pawl.domain.errors import Unauthenticated, Unavailable
from pawl.domain.values import Json, JsonObject

if TYPE_CHECKING:
    from pawl.gateway.identity.provider import Provider


class ProviderUnusable(Unavailable):
    """It is the identity provider that cannot be used, and not the database. Anyone may be shown why."""

    code = "identity_provider_unavailable"


@contextmanager
def _asking_the_provider() -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        raise ProviderUnusable(str(error)) from None


class CodeFlow:
    def __init__(self, provider: "Provider", attempt: str, redirect_uri: str) -> None:
        if provider.settings.client_id is None:
            raise Unauthenticated(
                "The console has no client at the identity provider. Set oidc.client_id.", code="sign_in_not_configured"
            )
        self._provider = provider
        self._client_id = provider.settings.client_id
        self._redirect_uri = redirect_uri
        self._state, self._nonce, self._verifier = (
            _encoded(hmac.digest(attempt.encode(), use, "sha256")) for use in (b"state", b"nonce", b"verifier")
        )

    @_asking_the_provider()
    def address(self) -> str:
        """Return the provider's URL at which the browser signs in."""
        from authlib.oauth2 import OAuth2Client  # slow to import

        scope = " ".join(dict.fromkeys(("openid", *self._provider.settings.scopes)))
        client = OAuth2Client(None, self._client_id, scope=scope, code_challenge_method="S256")
        endpoint = self._provider.endpoint("authorization_endpoint")
        url, _ = client.create_authorization_url(
            endpoint, self._state, self._verifier, nonce=self._nonce, redirect_uri=self._redirect_uri
        )
        return str(url)

    @_asking_the_provider()
    def claims(self, answer: Mapping[str, str]) -> JsonObject:
        """Those of the ID token that the code in the provider's answer stands for."""
        if answer.get("error") == "access_denied":
            raise Unauthenticated(
                "The identity provider did not let you in. Try again, or ask an admin for access.",
                code="sign_in_failed",
            )
        if not _same(answer.get("state"), self._state):
            raise Unauthenticated(
                "This sign-in was not started in this browser, or took too long. Start again.", code="sign_in_failed"
            )
        if "error" in answer or not answer.get("code"):
            raise _refused(answer.get("error"))
        claims = self._provider.verify(self._redeem(answer["code"]), [self._client_id])
        is_shared = isinstance(claims["aud"], list) and len(claims["aud"]) > 1
        if (is_shared or "azp" in claims) and claims.get("azp") != self._client_id:
            raise Unauthenticated(
                "The ID token was issued to another client. Ask an admin to check oidc.client_id.", code="invalid_token"
            )
        if not _same(claims.get("nonce"), self._nonce):
            raise Unauthenticated("The ID token is from another sign-in. Start again.", code="invalid_token")
        return claims

    def _redeem(self, code: str) -> str:
        form = {"grant_type": "authorization_code", "code": code, "redirect_uri": self._redirect_uri}
        credentials, headers = self._credentials()
        answer = self._provider.exchange(form | {"code_verifier": self._verifier} | credentials, headers)
        if "error" in answer:
            raise _refused(answer["error"])
        if not isinstance(token := answer.get("id_token"), str):
            raise Unavailable(
                "The identity provider sent no ID token. Ask an admin to allow the scope openid.",
                code="identity_provider_unavailable",
            )
        return token

    def _credentials(self) -> tuple[dict[str, str], dict[str, str]]:
        """For the form, and for the headers."""
        if not (secret := self._provider.settings.client_secret):
            return {"client_id": self._client_id}, {}
        # The form is preferred, because providers disagree about how a secret is escaped in the header.
        if self._provider.lists("token_endpoint_auth_methods_supported", "client_secret_post"):
            return {"client_id": self._client_id, "client_secret": secret.get_secret_value()}, {}
        pair = f"{quote(self._client_id, safe='')}:{quote(secret.get_secret_value(), safe='')}"
        return {}, {"authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


def _refused(error: Json) -> Unauthenticated:
    """Only the error's code is quoted. Its description may hold anything."""
    if error == "invalid_grant":
        return Unauthenticated(
            "The identity provider no longer accepts this sign-in. Start again.", code="sign_in_failed"
        )
    code = f" ({error})" if isinstance(error, str) and re.fullmatch(r"[a-z_]{1,40}", error) else ""
    remedy = "Try again, or ask an admin to check oidc.client_id, client_secret and scopes."
    return Unauthenticated(f"The identity provider refused the sign-in{code}. {remedy}", code="sign_in_failed")


def _same(given: Json, expected: str) -> bool:
    return isinstance(given, str) and given.isascii() and hmac.compare_digest(given, expected)


def _encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
