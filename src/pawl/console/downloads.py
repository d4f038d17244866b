"""Responses that are files."""

from collections.abc import Generator, Iterable, Mapping
from itertools import chain
from typing import Literal, Self
from urllib.parse import quote

from fastapi.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from pawl.domain.tools import Artifact

PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""The media types that are shown inline. SVG is not among them, because it can hold a script."""


def attachment(file_name: str) -> dict[str, str]:
    """Return the header that makes a browser save a response under a name. The name must need no escaping."""
    return {"Content-Disposition": f'attachment; filename="{file_name}"'}


def search_export(chunks: Iterable[bytes], form: Literal["csv", "jsonl"]) -> StreamingResponse:
    """Return the results of a search of the audit log as a download."""
    media_type = "text/csv; charset=utf-8" if form == "csv" else "application/jsonl"
    return StreamingResponse(chunks, headers=attachment(f"events.{form}"), media_type=media_type)


def download(artifact: Artifact) -> Response:
    """Return an artifact as a download. Its content is untrusted, so no browser may run it as a page of Pawl's."""
    is_picture = artifact.media_type in PICTURES
    headers = {
        "Content-Disposition": f"{'inline' if is_picture else 'attachment'}; filename*=UTF-8''{quote(artifact.name)}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    return Response(artifact.content, 200, headers, artifact.media_type if is_picture else "application/octet-stream")


class Spreadsheet(Response):
    media_type = "text/csv"

    @classmethod
    def named(cls, stem: str, content: bytes) -> Self:
        return cls(content, headers=attachment(f"{stem}.csv"))


class JsonLines(StreamingResponse):
    """A streamed JSON Lines download, which ends its database read when the response finishes or breaks off."""

    media_type = "application/jsonl"

    def __init__(
        self, chunks: Generator[bytes, None, None], status_code: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        """Read the download's first chunk before any header is sent, so that an early failure gets an error status."""
        self._chunks = chunks
        super().__init__(chain([next(chunks)], chunks), status_code, headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._chunks.close()  # a client that leaves must not keep the view open
