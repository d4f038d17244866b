"""A small, typed client for the HTTP API."""

import math
import os
import ssl
import time
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self
from urllib.parse import quote

import httpx2

from pawl.domain.approvals import ApprovalStatus
from pawl.domain.events import Status
from pawl.domain.run import ENDED
from pawl.domain.run_ids import read_traceparent
from pawl.domain.switches import Mode, Scope
from pawl.domain.values import JsonObject
from pawl.domain.views import ApprovalView, EventView, RunSummary, RunView, SwitchView
from pawl.net.retry_after import parse_retry_after

_RECONNECTS = 20


class ApiError(Exception):
    """The server refused the request, or could not be reached, in which case `status` is None."""

    def __init__(
        self, status: int | None, detail: str, retry_after: int | None = None, code: str | None = None
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = detail
        self.retry_after = retry_after
        """The seconds that the server asked the client to wait, with a 429 or a 503."""
        self.code = code
        """The stable name of the cause, such as `run_not_found`. None if the answer did not come from Pawl."""


class Client:
    """A connection to a Pawl server. `url` and `key` default to the environment's PAWL_URL and PAWL_KEY."""

    def __init__(
        self, url: str | None = None, key: str | None = None, *, ca_file: str | None = None, timeout: float = 30
    ) -> None:
        key = key or os.environ.get("PAWL_KEY")
        if not key:
            raise ValueError("Pass a key, or set PAWL_KEY. `pawl keys create` makes one.")
        self._http = httpx2.Client(
            base_url=url or os.environ.get("PAWL_URL", "http://127.0.0.1:8080"),
            headers={"Authorization": f"Bearer {key.strip()}"},
            verify=ssl.create_default_context(cafile=ca_file) if ca_file else True,
            timeout=timeout,
            trust_env=False,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def start_run(
        self,
        agent: str,
        input: str,
        *,
        context: Sequence[str] = (),
        conversation: str | None = None,
        tools: Sequence[str] | None = None,
        idempotency_key: str | None = None,
        traceparent: str | None = None,
    ) -> RunView:
        """Start a run and return at once. A repeat with the same `idempotency_key` returns the first run."""
        body = {"agent": agent, "input": input, "context": context, "conversation": conversation, "tools": tools}
        given = {"Idempotency-Key": idempotency_key, "traceparent": read_traceparent(traceparent)}
        headers = {name: value for name, value in given.items() if value}
        return RunView(**self._send("POST", "/v1/runs", json=body, headers=headers))

    def get_run(self, run_id: str) -> RunView:
        return RunView(**self._send("GET", _path("runs", run_id)))

    def runs(self, *, status: Status | None = None, agent: str | None = None) -> Iterator[RunSummary]:
        """Iterate over runs, newest first, fetching pages as they are needed."""
        return (RunSummary(**item) for item in self._items("/v1/runs", status=status, agent=agent))

    def wait(self, run_id: str, *, timeout: float = 600, for_people: bool = False) -> RunView:
        """Wait until a run ends or, unless `for_people`, needs a person. Raises `TimeoutError`.

        A run whose model or tool is down is still `running`, so this method keeps waiting.
        """
        deadline, pause = time.monotonic() + timeout, 0.02
        while True:
            try:
                run = self.get_run(run_id)
            except ApiError as error:
                if error.status != 429 or not error.retry_after or time.monotonic() + error.retry_after > deadline:
                    raise
                time.sleep(error.retry_after)
                continue
            if run.status in ENDED or not (for_people or run.status in ("queued", "running")):
                return run
            if time.monotonic() >= deadline:
                why = f" It is waiting for {run.outage.service}." if run.outage else ""
                raise TimeoutError(f"{run_id} is still {run.status} after {timeout:g} s.{why}")
            time.sleep(pause)
            pause = min(pause * 1.5, 1)

    def events(self, run_id: str, *, after: int = 0) -> Iterator[EventView]:
        """Yield a run's events as they happen, until it ends. A broken stream is resumed where it stopped."""
        failures = 0
        while True:
            try:
                with self._http.sse(_path("runs", run_id, "events"), headers={"Last-Event-ID": str(after)}) as source:
                    if source.response.status_code == 204:
                        return
                    _check(source.response)
                    failures = 0
                    for message in source:
                        event = EventView.model_validate_json(message.data)
                        after = event.seq
                        yield event
            except (httpx2.TransportError, ApiError) as error:
                failures += 1
                if isinstance(error, ApiError) and error.status not in (502, 503, 504):
                    raise
                if failures > _RECONNECTS:
                    raise self._unreachable(error) from error
                time.sleep(min(0.1 * 2**failures, 3))

    def pause(self, run_id: str, reason: str = "") -> RunView:
        return RunView(**self._send("POST", _path("runs", run_id, "pause"), json={"reason": reason}))

    def resume(self, run_id: str) -> RunView:
        return RunView(**self._send("POST", _path("runs", run_id, "resume")))

    def kill(self, run_id: str, reason: str = "") -> RunView:
        return RunView(**self._send("POST", _path("runs", run_id, "kill"), json={"reason": reason}))

    def reply(self, run_id: str, text: str) -> RunView:
        return RunView(**self._send("POST", _path("runs", run_id, "reply"), json={"text": text}))

    def reveal(self, run_id: str, tokens: Sequence[str] | None = None, reason: str = "") -> dict[str, Any]:
        """Return the values behind a run's placeholders, by default all that the caller may see.

        The request is recorded in the audit log.
        """
        body = {"tokens": tokens, "reason": reason}
        values: dict[str, Any] = self._send("POST", _path("runs", run_id, "reveal"), json=body)["values"]
        return values

    def artifact(self, run_id: str, artifact_id: str) -> bytes:
        """Download one of the files in a run's `artifacts`."""
        return self._request("GET", _path("runs", run_id, "artifacts", artifact_id)).content

    def approvals(
        self, *, status: ApprovalStatus | None = "pending", run_id: str | None = None
    ) -> Iterator[ApprovalView]:
        return (ApprovalView(**item) for item in self._items("/v1/approvals", status=status, run_id=run_id))

    def decide(
        self,
        approval_id: str,
        decision: Literal["approve", "reject"],
        *,
        revision: int | None = None,
        arguments: JsonObject | None = None,
        comment: str = "",
    ) -> ApprovalView:
        """Approve or reject a tool call. `arguments` edits it, and `revision` names the version that the voter read."""
        body = {"decision": decision, "revision": revision, "arguments": arguments, "comment": comment}
        return ApprovalView(**self._send("POST", _path("approvals", approval_id, "decision"), json=body))

    def set_switch(self, scope: Scope, mode: Mode, reason: str, *, target: str | None = None) -> SwitchView:
        body = {"scope": scope, "target": target, "mode": mode, "reason": reason}
        return SwitchView(**self._send("POST", "/v1/switches", json=body))

    def lift_switch(self, switch_id: str, reason: str = "") -> SwitchView:
        return SwitchView(**self._send("DELETE", _path("switches", switch_id), params={"reason": reason}))

    def _items(self, path: str, **filters: str | None) -> Iterator[JsonObject]:
        while True:
            page = self._send("GET", path, params={name: value for name, value in filters.items() if value})
            yield from page["items"]
            if not page["next"]:
                return
            filters["cursor"] = page["next"]

    def _send(self, method: str, path: str, **options: Any) -> JsonObject:
        body: JsonObject = self._request(method, path, **options).json()
        return body

    def _request(self, method: str, path: str, **options: Any) -> httpx2.Response:
        try:
            response = self._http.request(method, path, **options)
        except httpx2.TransportError as error:
            raise self._unreachable(error) from error
        _check(response)
        return response

    def _unreachable(self, error: Exception) -> ApiError:
        return ApiError(None, f"Pawl did not answer at {self._http.base_url}: {error}. Is `pawl serve` running?")


def _path(*parts: str) -> str:
    return "/v1/" + "/".join(quote(part, safe="") for part in parts)


def _check(response: httpx2.Response) -> None:
    if not response.is_success:
        response.read()
        is_problem = response.headers.get("content-type") == "application/problem+json"
        problem = response.json() if is_problem else {"detail": response.reason_phrase}
        wait = parse_retry_after(response.headers.get("Retry-After"))
        raise ApiError(
            response.status_code, problem["detail"], None if wait is None else math.ceil(wait), problem.get("code")
        )
