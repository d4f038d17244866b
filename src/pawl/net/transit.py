"""A client for Vault's transit API, which signs and encrypts with keys that stay on the server."""

import base64
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx2

from pawl.domain.errors import Unavailable
from pawl.domain.text import decode
from pawl.domain.values import JsonObject
from pawl.net.sender import HttpAnswer, HttpSender, NoAnswer, tls_for
from pawl.workspace.credentials import HIDDEN
from pawl.workspace.sections.keys import TransitServer

_MAX_QUOTED_CHARS = 200
_MAX_ANSWER_BYTES = 4 * 1024 * 1024


class TransitClient:
    """Signs and wraps data with existing keys on a Vault server. It never creates a key."""

    def __init__(self, server: TransitServer, root: Path) -> None:
        self._server, self._root = server, root
        self._label = f"The key store at {server.url}"

    def public_keys(self, name: str) -> dict[int, str]:
        with self._parsing_answer():
            key = self._ask("GET", f"keys/{name}")
            if key["type"] != "ed25519" or key.get("derived"):
                raise _unavailable(f"The transit key '{name}' is not a plain Ed25519 key. Make one with type=ed25519.")
            return {int(number): base64.b64decode(each["public_key"]).hex() for number, each in key["keys"].items()}

    def sign(self, name: str, version: int, message: bytes) -> bytes:
        with self._parsing_answer():
            signed = self._ask("POST", f"sign/{name}", {"input": _encoded(message), "key_version": version})
            return base64.b64decode(signed["signature"].rpartition(":")[2])

    def add_version(self, name: str) -> None:
        with self._parsing_answer():
            self._ask("POST", f"keys/{name}/rotate", {})

    def wrap(self, name: str, content: bytes) -> str:
        with self._parsing_answer():
            self._ask("GET", f"keys/{name}")  # given a name that it does not know, `encrypt` would make a key
            wrapped: str = self._ask("POST", f"encrypt/{name}", {"plaintext": _encoded(content)})["ciphertext"]
        if self.unwrap(name, wrapped) != content:  # the only copy is about to be replaced
            raise _unavailable(f"{self._label} does not give back what it wrapped. Check that it is a transit server.")
        return wrapped

    def unwrap(self, name: str, wrapped: str) -> bytes:
        with self._parsing_answer():
            return base64.b64decode(self._ask("POST", f"decrypt/{name}", {"ciphertext": wrapped})["plaintext"])

    @contextmanager
    def _parsing_answer(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError):
            raise _unavailable(f"{self._label} does not answer like a transit server. Check keys.transit.") from None

    def _ask(self, method: str, path: str, body: JsonObject | None = None) -> JsonObject:
        server, token = self._server, self._token()
        headers = {"X-Vault-Token": token, "X-Vault-Request": "true"}
        headers |= {"X-Vault-Namespace": server.namespace} if server.namespace else {}
        path = f"{server.mount}/{path}"
        url = f"{server.url}/v1/{path}"
        sender = HttpSender.configured(tls_for(server, self._root), server.network, server.timeout, _MAX_ANSWER_BYTES)
        try:
            answer = sender.send_blocking(partial(httpx2.Request, method, url, headers=headers, json=body))
        except NoAnswer as failure:
            raise _unavailable(failure.describe(self._label)) from None
        if not answer.is_success:
            raise _unavailable(f"{self._label} answered {answer.status} for {path}. {_advice(answer, token)}")
        data: JsonObject = json.loads(answer.body)["data"] if answer.body else {}
        return data

    def _token(self) -> str:
        server = self._server
        try:
            file = self._root / server.token_file if server.token_file else None
            token = (decode(file.read_bytes()) if file else os.environ.get(server.token_variable, "")).strip()
        except (OSError, UnicodeDecodeError):
            token = ""
        if token and token.isascii() and token.isprintable():
            return token
        if file:
            raise _unavailable(f"No token for the key store can be read from {file}. Put one there, on one line.")
        raise _unavailable(f"There is no token for the key store. Set {server.token_variable}, or give a token_file.")


def _unavailable(message: str) -> Unavailable:
    return Unavailable(message, code="key_store_unavailable")


def _encoded(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _advice(answer: HttpAnswer, token: str) -> str:
    if answer.status == 403:
        return "Check that the token is still valid, that its policy allows this path, and 'namespace'."
    if answer.status == 404:
        return "Make the key there, and check its name, 'mount' and 'namespace'."
    if 300 <= answer.status < 400:
        return "No redirect is followed. Point 'url' at the active server, or at a load balancer."
    try:
        said = " ".join(" ".join(json.loads(answer.body)["errors"]).replace(token, HIDDEN).split())
    except (ValueError, LookupError, TypeError):
        return "Check it."
    return f"It says: {said[:_MAX_QUOTED_CHARS]!r}."
