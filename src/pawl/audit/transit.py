"""The transit API of Vault: signing and wrapping with keys that stay on the server. Pawl makes no key there."""

import asyncio
import base64
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, contextmanager
from pathlib import Path

import httpx2

from pawl.domain.errors import Unavailable
from pawl.domain.values import JsonObject
from pawl.net.peers import tls_for, why_unreachable
from pawl.net.transport import transport_for
from pawl.workspace.credentials import HIDDEN
from pawl.workspace.sections.key_stores import TransitServer
from pawl.workspace.variables import decode

_MAX_QUOTED_CHARS = 200


class TransitClient:
    def __init__(self, server: TransitServer, root: Path) -> None:
        self._server, self._root = server, root
        self._label = f"The key store at {server.url}"

    def public_keys(self, name: str) -> dict[int, str]:
        with self._understanding():
            key = self._ask("GET", f"keys/{name}")
            if key["type"] != "ed25519" or key.get("derived"):
                raise Unavailable(
                    f"The transit key '{name}' is not a plain Ed25519 key. Make one with type=ed25519.",
                    code="key_store_unavailable",
                )
            return {int(number): base64.b64decode(each["public_key"]).hex() for number, each in key["keys"].items()}

    def sign(self, name: str, version: int, message: bytes) -> bytes:
        with self._understanding():
            signed = self._ask("POST", f"sign/{name}", {"input": _encoded(message), "key_version": version})
            return base64.b64decode(signed["signature"].rpartition(":")[2])

    def add_version(self, name: str) -> None:
        with self._understanding():
            self._ask("POST", f"keys/{name}/rotate", {})

    def wrap(self, name: str, content: bytes) -> str:
        with self._understanding():
            self._ask("GET", f"keys/{name}")  # given a name that it does not know, `encrypt` would make a key
            wrapped: str = self._ask("POST", f"encrypt/{name}", {"plaintext": _encoded(content)})["ciphertext"]
        if self.unwrap(name, wrapped) != content:  # the only copy is about to be replaced
            raise Unavailable(
                f"{self._label} does not give back what it wrapped. Check that it is a transit server.",
                code="key_store_unavailable",
            )
        return wrapped

    def unwrap(self, name: str, wrapped: str) -> bytes:
        with self._understanding():
            return base64.b64decode(self._ask("POST", f"decrypt/{name}", {"ciphertext": wrapped})["plaintext"])

    @contextmanager
    def _understanding(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Unavailable(
                f"{self._label} does not answer like a transit server. Check keys.transit.",
                code="key_store_unavailable",
            ) from None

    def _ask(self, method: str, path: str, body: JsonObject | None = None) -> JsonObject:
        server, token = self._server, self._token()
        headers = {"X-Vault-Token": token, "X-Vault-Request": "true", "User-Agent": "Pawl"}
        headers |= {"X-Vault-Namespace": server.namespace} if server.namespace else {}
        path = f"{server.mount}/{path}"
        try:
            request = httpx2.Request(method, f"{server.url}/v1/{path}", headers=headers, json=body)
            with ThreadPoolExecutor(1) as thread:  # the caller's may have an event loop of its own
                response = thread.submit(asyncio.run, self._exchange(request)).result()
        except TimeoutError:
            raise Unavailable(
                f"{self._label} did not answer within {server.timeout:g}s. Check it.", code="key_store_unavailable"
            ) from None
        except (OSError, httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise Unavailable(
                f"{self._label} could not be reached. {why_unreachable(error)}", code="key_store_unavailable"
            ) from None
        if not response.is_success:
            raise Unavailable(
                f"{self._label} answered {response.status_code} for {path}. {_advice(response, token)}",
                code="key_store_unavailable",
            )
        data: JsonObject = response.json()["data"] if response.content else {}
        return data

    async def _exchange(self, request: httpx2.Request) -> httpx2.Response:
        trust = tls_for(self._server, self._root).context(self._server.url)
        async with (
            asyncio.timeout(self._server.timeout),
            transport_for(trust, self._server.network) as transport,
            aclosing(await transport.handle_async_request(request)) as response,
        ):
            await response.aread()
        return response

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
            raise Unavailable(
                f"No token for the key store can be read from {file}. Put one there, on one line.",
                code="key_store_unavailable",
            )
        raise Unavailable(
            f"There is no token for the key store. Set {server.token_variable}, or give a token_file.",
            code="key_store_unavailable",
        )


def _encoded(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _advice(response: httpx2.Response, token: str) -> str:
    if response.status_code == 403:
        return "Check that the token is still valid, that its policy allows this path, and 'namespace'."
    if response.status_code == 404:
        return "Make the key there, and check its name, 'mount' and 'namespace'."
    if response.is_redirect:
        return "No redirect is followed. Point 'url' at the active server, or at a load balancer."
    try:
        said = " ".join(" ".join(response.json()["errors"]).replace(token, HIDDEN).split())
    except (ValueError, LookupError, TypeError):
        return "Check it."
    return f"It says: {said[:_MAX_QUOTED_CHARS]!r}."
