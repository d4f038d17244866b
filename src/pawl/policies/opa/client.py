"""An HTTP client for Open Policy Agent: opa-python-client, adapted so that it never retries or follows redirects."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import aiohttp
from opa_client import AsyncOpaClient  # type: ignore[import-untyped]

from pawl.domain.errors import PawlError
from pawl.domain.values import Json
from pawl.net.tls import Tls, TlsFileError
from pawl.workspace.sections.opa import Opa

FAILURES = (aiohttp.ClientError, OSError, ValueError)
"""The exceptions that a request to OPA raises, besides `OpaHttpError`."""


class OpaHttpError(Exception):
    """OPA answered with a status other than 200. Its `errors` may quote sensitive values from a tool call."""

    def __init__(self, status: int, body: Json) -> None:
        super().__init__(status)
        errors = body.get("errors") if isinstance(body, dict) else None
        self.status = status
        self.errors = [error for error in errors if isinstance(error, dict)] if isinstance(errors, list) else []


class OpaClient(AsyncOpaClient):  # type: ignore[misc]
    """An OPA client that adds Unix sockets, private CAs and path prefixes, and never retries or redirects."""

    def __init__(self, settings: Opa, root: Path, socket: Path | None = None) -> None:
        super().__init__(token=settings.token and settings.token.get_secret_value())
        self.root_url = f"{(settings.url or 'http://opa').rstrip('/')}/v1"
        connector = aiohttp.UnixConnector(str(socket)) if socket else aiohttp.TCPConnector(ssl=_trust(settings, root))
        self._session = aiohttp.ClientSession(
            headers=self.headers,
            connector=connector,
            timeout=aiohttp.ClientTimeout(),  # callers set one deadline over all that they do
            trust_env=False,
        )

    @asynccontextmanager
    async def _request(self, method: str, url: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        if self._session is None:
            raise aiohttp.ClientConnectionError
        async with self._session.request(method, url, allow_redirects=False, **options) as response:
            if response.status != 200:
                is_json = response.content_type == "application/json"
                raise OpaHttpError(response.status, await response.json() if is_json else None)
            yield response


def _trust(settings: Opa, root: Path) -> ssl.SSLContext:
    try:
        return Tls(root, settings.ca_file, settings.network.ca_file).context(settings.url or "")
    except TlsFileError as fault:
        raise PawlError(f"OPA cannot be asked. {fault}", code="policy_server_unavailable") from None
