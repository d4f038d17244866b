"""Routes that offer each agent as a model of the OpenAI chat API."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, StreamingResponse

from pawl.api.auth import ACTING_HEADER
from pawl.api.dependencies import Caller, Secret, SystemDep
from pawl.api.problems import documented
from pawl.domain.errors import Conflict, InvalidRequest, PawlError, RunFailed, Unavailable
from pawl.domain.run import ENDED
from pawl.domain.users import User
from pawl.domain.values import new_id
from pawl.features.chat.config import ChatSettings
from pawl.features.chat.front_ends import background_reply, background_task, header_value
from pawl.features.chat.history import has_sent, recognise
from pawl.features.chat.messages import ChatInput
from pawl.features.chat.openai_format import (
    KEEP_ALIVE,
    ChatCompletion,
    ChatModel,
    ChatModels,
    ChatRequest,
    ReplyFormatter,
    as_openai_error,
    frame,
)
from pawl.features.chat.replies import ChatReply, ReplyUpdate, follow_turn
from pawl.features.chat.service import ChatTurn, record_reply, summarise, take_turn, wait_for_earlier_runs
from pawl.features.runs import service as runs
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.authentication import KEY_PREFIX
from pawl.gateway.identity.callers import act_for, may_act
from pawl.runtime.system import System

router = APIRouter(tags=["Chat"])

KEEP_ALIVE_SECONDS = 10.0

_SSE = "text/event-stream"
_STREAM_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
_AGAIN = "Send the same request again, or regenerate: that picks up the same run."
_NOT_AGAIN = "Nothing was done just now: this is the reply from {when}. To do it again, send it as your next message."
_REPEATED = "The same request came before, and this is from its run. For a new run, send it as your next message."


@router.get("/models")
def list_models(system: SystemDep, caller: Caller) -> ChatModels:
    """List the agents that the caller may start, as models."""
    agents = runs.list_agents(system, caller).items
    return ChatModels(data=[ChatModel(id=agent.name, description=agent.description) for agent in agents])


@router.get("/models/{agent}", responses=documented(404))
def get_model(system: SystemDep, caller: Caller, agent: str) -> ChatModel:
    """Show one agent as a model, if the caller may start it."""
    return ChatModel(id=agent, description=runs.require_startable(system, caller, agent).description)


@router.post(
    "/chat/completions",
    response_model=ChatCompletion,
    responses={200: {"content": {_SSE: {"schema": {"type": "string"}}}}, **documented(404, 409, 424)},
)
async def complete_chat(
    system: SystemDep,
    caller: Caller,
    secret: Secret,
    request: Request,
    body: ChatRequest,
    idempotency_key: Annotated[str | None, Header(description="A repeat is answered from the first run.")] = None,
    traceparent: Annotated[str | None, Header(description="A W3C trace to join. Ignored if it is invalid.")] = None,
    pawl_task: Annotated[str | None, Header(description="Names a front end's background job. No run starts.")] = None,
    pawl_chat: Annotated[str, Header(description="The front end's id for the chat.")] = "",
) -> Response:
    """Run an agent until it answers or has to wait. The run goes on if the client goes away.

    `model` names the agent. `temperature`, `max_tokens`, `stop`, `tools` and unknown fields are
    ignored. Images, files, audio, a forced `tool_choice`, `n` above 1 and `logprobs` are refused.
    Errors have OpenAI's format, and a malformed request gets 400 instead of 422.
    """
    holder = await run_in_threadpool(_holder_check, system.gateway, secret)
    if body.user not in (None, "") and ACTING_HEADER not in request.headers and may_act(system.access, caller):
        if not isinstance(body.user, str):
            message = f"'user' must be a name. Send it as text, or in the header {ACTING_HEADER}."
            raise InvalidRequest(message, code="invalid_name")
        caller = await run_in_threadpool(act_for, system.gateway, caller, body.user)
    agent = runs.require_startable(system, caller, body.model)
    with_usage = bool(body.stream_options and body.stream_options.include_usage)
    envelope = ReplyFormatter(new_id("chatcmpl"), int(system.journal.clock().timestamp()), agent.name, with_usage)
    chat_id = header_value(pawl_chat) or ""
    text = await run_in_threadpool(_background, system.gateway, caller, body, header_value(pawl_task), chat_id)
    if text is not None:
        if body.stream:
            return Response(envelope.delta(role="assistant") + envelope.ending(text, None), media_type=_SSE)
        return JSONResponse(envelope.whole(text, None).model_dump())
    body.require_possible(agent, system.settings.of(ChatSettings).chat)
    chat = await run_in_threadpool(body.as_chat, chat_id)
    history = await run_in_threadpool(recognise, system.gateway, caller, chat)
    await wait_for_earlier_runs(system.journal, history)
    is_retry = request.headers.get("x-stainless-retry-count", "0") != "0"
    turn = await run_in_threadpool(
        lambda: take_turn(
            system, caller, chat, history, idempotency_key=idempotency_key, is_retry=is_retry, traceparent=traceparent
        )
    )
    is_bare = agent.answer.json_schema is not None
    exchange = _Exchange(system, request, holder, caller, chat.seat, turn, envelope, is_bare)
    headers = {"X-Request-Id": turn.run_id} | ({"Pawl-Ignored": "tools"} if body.offers_tools else {})
    if body.stream:
        return StreamingResponse(exchange.stream(), headers=headers | _STREAM_HEADERS, media_type=_SSE)
    completion = await exchange.wait()
    return JSONResponse(completion.model_dump(), headers=headers) if completion else Response(status_code=204)


def _background(gateway: Gateway, caller: User, body: ChatRequest, task_header: str | None, chat_id: str) -> str | None:
    """Answer a chat front end's automatic request, such as for a title. Return None for a message from the user."""
    chat = ChatInput(body.model, [], "", body.seat, chat_id)
    messages = [message.read() for message in body.messages[:3]]
    if not (task := background_task(messages, task_header, partial(has_sent, gateway, caller, chat))):
        return None
    return background_reply(task, messages, lambda quoted: summarise(gateway, caller, replace(chat, earlier=quoted)))


def _holder_check(gateway: Gateway, secret: str) -> Callable[[], User]:
    """Return a function that re-authenticates an API key or token, and raises once its user has lost access.

    A token that expires during a reply does not end the reply, because the run continues and the user needs its result.
    """
    if secret.strip().startswith(KEY_PREFIX):
        return partial(gateway.authenticate, secret)
    holder = gateway.authenticate(secret)

    def check() -> User:
        with gateway.database.read() as connection:
            return gateway.identities.as_of_now(connection, holder, None)

    return check


@dataclass(frozen=True)
class _Exchange:
    """One chat request whose run has started, and the two ways of sending its reply: whole or streamed."""

    system: System
    request: Request
    holder: Callable[[], User]
    caller: User
    seat: str
    turn: ChatTurn
    envelope: ReplyFormatter
    is_bare: bool
    """Whether the agent answers in JSON, so that Pawl must not append notes, such as on denied calls, to the text."""

    async def wait(self) -> ChatCompletion | None:
        """Wait for the reply and return it whole. Return None if the client has gone."""
        async with aclosing(self._updates(drafts=False)) as updates:
            async for update in updates:
                if await self.request.is_disconnected():
                    break
                if update.reply:
                    reply = self._marked_as_repeat(update.reply, in_text=self.turn.is_regenerated)
                    await self._hand_over(reply, "")
                    return self.envelope.whole(reply.text, reply)
        return None

    async def stream(self) -> AsyncIterator[str]:
        """Yield the chat reply as server-sent events.

        In a stream that ends without an error, the chunks add up to exactly the final reply. To keep that true, a
        retried request gets no text until the reply is final.
        """
        envelope, sent, last_sent = self.envelope, "", time.monotonic()
        yield envelope.delta(role="assistant", content="")
        if self.turn.is_repeat:
            yield envelope.delta(reasoning_content=f"{_REPEATED}\n")
        try:
            async with aclosing(self._updates(drafts=not self.turn.is_repeat)) as updates:
                async for update in updates:
                    frames = envelope.delta(reasoning_content=update.progress) if update.progress and not sent else ""
                    if len(update.draft) > len(sent) and update.draft.startswith(sent):
                        frames, sent = frames + envelope.delta(content=update.draft[len(sent) :]), update.draft
                    if frames or time.monotonic() - last_sent >= KEEP_ALIVE_SECONDS:
                        yield frames or KEEP_ALIVE
                        last_sent = time.monotonic()
                    if update.reply:
                        reply = self._marked_as_repeat(update.reply, in_text=True)
                        await self._hand_over(reply, sent)
                        if self.is_bare and reply.notes:
                            yield envelope.delta(reasoning_content="\n".join(reply.notes))
                        yield envelope.ending(reply.text[len(sent) :], reply)
        except PawlError as error:
            yield frame({"error": as_openai_error(error)})

    def _marked_as_repeat(self, reply: ChatReply, *, in_text: bool) -> ChatReply:
        """Add a remark that the reply repeats an earlier run's result. `in_text` also puts it in the visible text."""
        if self.turn.done_at is None or reply.run.status != "succeeded":
            return reply
        note = _NOT_AGAIN.format(when=f"{self.turn.done_at:%Y-%m-%d %H:%M} UTC")
        text = f"{note}\n\n---\n\n{reply.text}" if in_text and not self.is_bare else reply.text
        return replace(reply, text=text, notes=[note, *reply.notes], told=replace(reply.told, text=text))

    async def _updates(self, *, drafts: bool) -> AsyncGenerator[ReplyUpdate]:
        address = str(self.request.base_url).rstrip("/")
        updates = follow_turn(self.system, self._caller_now, self.turn, address, drafts=drafts, bare=self.is_bare)
        async with aclosing(updates):
            async for update in updates:
                if self.request.app.state.closing and not update.reply:
                    raise Unavailable(f"The server is shutting down. {_AGAIN}", code="shutting_down")
                yield update

    def _caller_now(self) -> User:
        """Authenticate the caller again, so that revoking a key or blocking a user also ends their open replies."""
        user = self.holder()
        return act_for(self.system.gateway, user, self.caller.id) if self.caller.via else user

    async def _hand_over(self, reply: ChatReply, sent: str) -> None:
        """Record the final reply as delivered.

        Raise if the run failed, or the reply does not begin with the text `sent`.
        """
        run = reply.run
        is_lost = run.status in ("failed", "killed")
        if not is_lost and not reply.text.startswith(sent):
            cause = f"What was sent is not the answer: the run {run.id} went on, and is now {run.status}."
            raise Conflict(f"{cause} {_AGAIN if run.status in ENDED else reply.text}", code="answer_withdrawn")
        await run_in_threadpool(record_reply, self.system.gateway, self.caller, self.seat, self.turn, reply.told)
        if is_lost:
            raise RunFailed(
                f"{reply.text} {_REPEATED}" if reply.is_repeat else reply.text, code=run.reason or run.status
            )
