"""A response for an export, which holds a view of the database open for as long as it is being sent."""

from collections.abc import Generator, Mapping
from itertools import chain

from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send


class JsonLines(StreamingResponse):
    media_type = "application/jsonl"

    def __init__(
        self, chunks: Generator[bytes, None, None], status_code: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        """Takes the first chunk at once, while a failure can still be answered as one."""
        self._chunks = chunks
        super().__init__(chain([next(chunks)], chunks), status_code, headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._chunks.close()  # a client that leaves must not keep the view open
