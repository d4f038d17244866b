"""Passing partial answers and circuit breakers' changes between the processes of a cluster.

Delivery is best effort, by PostgreSQL's notifications. Messages are encrypted with the vault's key, since a partial
answer can hold unmasked values. A partial answer is sent only while another process asks for it.
"""

import asyncio
import json
import secrets
import time
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from pawl.domain.errors import PawlError
from pawl.domain.switches import RunScope
from pawl.domain.values import JsonObject
from pawl.runtime.cluster.presence import RELAY_CHANNEL, Presence
from pawl.runtime.drafts import AnswerDraft, ReadableDraft
from pawl.runtime.recorder import Recorder

_TICK_SECONDS = 0.05
_ASKING_SECONDS = 1.0
_FORGOTTEN_SECONDS = 3.0
_PIECE = 600
"""The most characters sent in one notification. PostgreSQL limits a notification to 8,000 bytes."""
_PLACE = "relay"
_NOTIFY = f"SELECT pg_notify('{RELAY_CHANNEL}', payload) FROM unnest(%(payloads)s::text[]) payload"


@dataclass(frozen=True)
class _RemoteDraft:
    id: str
    scope: RunScope
    written: str
    received_at: float = field(default_factory=time.monotonic)

    def text(self, lead_in: float) -> str:
        return self.written


@dataclass
class _RequestedDraft:
    asked_at: float = 0
    draft: AnswerDraft | None = None
    id: str = ""
    sent: str = ""


class Relay:
    """Sends and receives a cluster's notifications of partial answers and circuit breakers."""

    def __init__(self, presence: Presence, recorder: Recorder, lead_in: float) -> None:
        self._presence, self._recorder, self._lead_in = presence, recorder, lead_in
        self._name = secrets.token_hex(8)
        self._loop, self._busy = asyncio.get_running_loop(), asyncio.Event()
        self._outgoing: list[JsonObject] = []
        self._read_at: dict[str, float] = {}
        self._asked_at: dict[str, float] = {}
        self._copies: dict[str, _RemoteDraft] = {}
        self._watched: dict[str, _RequestedDraft] = {}
        """The partial answers that other processes have asked for, by run."""

    async def serve(self) -> None:
        """Send and receive until cancelled."""
        recorder = self._recorder
        self._presence.listeners[RELAY_CHANNEL] = self._receive
        recorder.drafts.elsewhere, recorder.breakers.on_change = self._remote_draft, self._publish_breaker
        try:
            while True:
                await self._busy.wait()
                messages, self._outgoing = [*self._outgoing, *self._questions(), *self._answers()], []
                if not (self._read_at or self._watched):
                    self._busy.clear()
                with suppress(PawlError):
                    await self._send(messages)
                await asyncio.sleep(_TICK_SECONDS)
        finally:
            recorder.drafts.elsewhere = recorder.breakers.on_change = None

    def _remote_draft(self, run_id: str) -> ReadableDraft | None:
        """Return the answer so far that a model is streaming for a run in another process, and ask for updates.

        This is thread-safe.
        """
        is_new, now = run_id not in self._read_at, time.monotonic()
        self._read_at[run_id] = now
        if is_new:
            self._loop.call_soon_threadsafe(self._busy.set)
        copy = self._copies.get(run_id)
        return copy if copy and now < copy.received_at + _FORGOTTEN_SECONDS else None

    def _publish_breaker(self, scope: tuple[str, ...], seconds: float | None) -> None:
        self._outgoing.append({"breaker": list(scope), "seconds": seconds})
        self._busy.set()

    def _questions(self) -> Iterator[JsonObject]:
        now = time.monotonic()
        for run_id, read_at in list(self._read_at.items()):
            if now > read_at + _ASKING_SECONDS:
                for known in (self._read_at, self._asked_at, self._copies):
                    known.pop(run_id, None)
            elif now > self._asked_at.get(run_id, 0) + _ASKING_SECONDS:
                self._asked_at[run_id], copy = now, self._copies.get(run_id)
                yield {"wanted": run_id, "held": len(copy.written) if copy else 0}

    def _answers(self) -> Iterator[JsonObject]:
        for run_id, watched in list(self._watched.items()):
            if time.monotonic() > watched.asked_at + _FORGOTTEN_SECONDS:
                del self._watched[run_id]
                continue
            if (draft := self._recorder.drafts.here(run_id)) is not watched.draft:
                if watched.draft:
                    yield {"over": run_id, "id": watched.id}
                watched.draft, watched.id, watched.sent = draft, secrets.token_hex(4), ""
            if draft and (text := draft.text(self._lead_in)) != watched.sent:
                same, watched.sent = len(watched.sent) if text.startswith(watched.sent) else 0, text
                scope = asdict(draft.scope) | {"tools": list(draft.scope.tools)}
                about = {"draft": run_id, "id": watched.id, "footprint": scope}
                for at in range(same, len(text), _PIECE):
                    yield about | {"at": at, "piece": text[at : at + _PIECE]}

    async def _send(self, messages: list[JsonObject]) -> None:
        if messages and (keys := self._recorder.gateway.key_file.find()):
            key, texts = keys.current, (json.dumps(message, ensure_ascii=False) for message in messages)
            sealed = (b64encode(key.seal(text.encode(errors="replace"), _PLACE)).decode() for text in texts)
            await self._presence.execute_query_async(
                _NOTIFY, payloads=[f"{self._name} {key.id} {each}" for each in sealed]
            )

    def _receive(self, payload: str) -> None:
        with suppress(PawlError, ValueError, TypeError):  # a newer Pawl may send fields that this one lacks
            sender, key_id, sealed = payload.split()
            keys = self._recorder.gateway.key_file.find() if sender != self._name else None
            if keys and key_id in keys.by_id and (content := keys.by_id[key_id].open(b64decode(sealed), _PLACE)):
                self._apply(json.loads(content))

    def _apply(self, message: JsonObject) -> None:
        match message:
            case {"breaker": scope, "seconds": seconds}:
                self._recorder.breakers.adopt(tuple(scope), seconds)
            case {"wanted": run_id, "held": held}:
                watched = self._watched.setdefault(run_id, _RequestedDraft())
                # At least the last character goes again, which tells the reader that the writer is alive.
                watched.asked_at, watched.sent = time.monotonic(), watched.sent[:held][:-1]
                self._busy.set()
            case {"over": run_id, "id": draft_id} if run_id in self._copies and self._copies[run_id].id == draft_id:
                del self._copies[run_id]
            case {"draft": run_id, "id": draft_id, "footprint": fields, "at": at, "piece": piece}:
                copy = self._copies.get(run_id)
                before = copy.written if copy and copy.id == draft_id else ""
                if run_id in self._read_at and at <= len(before):
                    text = before[:at] + piece
                    scope = RunScope(
                        **fields | {"tools": frozenset(fields["tools"]), "callers": tuple(fields["callers"])}
                    )
                    self._copies[run_id] = _RemoteDraft(draft_id, scope, before if before.startswith(text) else text)
