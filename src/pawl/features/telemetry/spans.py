"""Turning runs' activities into spans, under OpenTelemetry's conventions for generative AI.

Those conventions are not yet stable and their Python constants are deprecated, so the names are written out here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from pawl.domain.events import StepFailed
from pawl.domain.run_ids import caller_span_id, parent_of, span_id, trace_id
from pawl.domain.values import Json, JsonObject, to_json
from pawl.features.telemetry import activities
from pawl.features.telemetry.activities import RunActivity, excerpt
from pawl.workspace.settings import Settings

Value: TypeAlias = str | bool | int | float | tuple[str, ...]
Attributes: TypeAlias = dict[str, Value | None]

_MAX_NAME_CHARS = 200
_MAX_CALLS_SHOWN = 16


@dataclass(frozen=True, slots=True)
class Span:
    """An OpenTelemetry span, with the attributes that may be sensitive kept apart."""

    activity: RunActivity
    name: str
    place: tuple[str | int, ...]
    """What the span's id is derived from within its run, such as (call id, attempt). Empty for the run's own span."""
    facts: Attributes
    """The attributes that are always safe to export: names from the workspace, ids, numbers and fixed words."""
    content: Attributes
    """The attributes that hold what a person, a model or a tool wrote."""
    is_client: bool = False

    @property
    def trace_id(self) -> str:
        return trace_id(self.activity.run.id, self.activity.run.traceparent)

    @property
    def id(self) -> str:
        return span_id(self.activity.run.id, *self.place)

    @property
    def parent_id(self) -> str | None:
        run = self.activity.run
        if self.place:
            return span_id(run.id)
        if (parent := parent_of(run.id)) and run.parent_call:
            return span_id(parent, run.parent_call, 1)  # a delegation is never attempted twice
        return caller_span_id(run.traceparent)

    def attributes(self, *, with_content: bool) -> dict[str, Value]:
        run = self.activity.run
        shared = {
            "gen_ai.agent.name": run.agent,
            "gen_ai.conversation.id": run.conversation,
            "pawl.run.id": run.id,
            "pawl.tenant": run.tenant,
        }
        given = shared | self.facts | (self.content if with_content else {})
        return {name: value for name, value in given.items() if value not in (None, "", ())}


def span_of(activity: RunActivity, settings: Settings, redact: Callable[[str], str]) -> Span | None:
    """Return the OpenTelemetry span for a run, model request, tool call, policy decision or approval, or else None.

    `redact` is applied to the model name that a server reports.
    """
    match activity:
        case activities.WholeRun():
            return _invoke_agent(activity, settings)
        case activities.ModelCall():
            return _chat(activity, settings, redact)
        case activities.CallAttempt():
            return _execute_tool(activity)
        case activities.GateRuling():
            return _policy(activity)
        case activities.ApprovalWait():
            return _approval(activity)
    return None


def _invoke_agent(whole: activities.WholeRun, settings: Settings) -> Span:
    ending, succeeded = whole.ending, whole.ending.status == "succeeded"
    facts: Attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.provider.name": "pawl",
        "gen_ai.agent.version": whole.run.version,
        "gen_ai.usage.input_tokens": sum(read for read, _ in whole.usage.values()),
        "gen_ai.usage.output_tokens": sum(written for _, written in whole.usage.values()),
        "error.type": None if succeeded else ending.reason,
        "pawl.run.status": ending.status,
        "pawl.run.reason": ending.reason,
        "pawl.run.steps": whole.steps,
        "pawl.cost": settings.cost(whole.usage),
    }
    content: Attributes = {
        "gen_ai.input.messages": to_json([{"role": "user", "parts": [{"type": "text", "content": whole.input}]}]),
        "gen_ai.output.messages": _output([_text(ending.output)], "stop") if succeeded else None,
        "pawl.detail": excerpt(ending.detail),
    }
    return Span(whole, f"invoke_agent {whole.run.agent}", (), facts, content)


def _chat(request: activities.ModelCall, settings: Settings, redact: Callable[[str], str]) -> Span:
    reply, defined = request.reply, settings.models.get(request.model)
    model = (defined and defined.model) or request.model
    facts: Attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",  # the protocol; whose server speaks it is not known
        "gen_ai.request.model": model,
        "error.type": None if request.outcome == "ok" else request.outcome,
        "pawl.model": request.model,
        "pawl.step": reply.step,
    }
    content: Attributes
    if isinstance(reply, StepFailed):
        content = {"pawl.detail": excerpt(reply.error)}
    else:
        turn = reply.turn
        finish = "error" if turn.fault else "tool_call" if turn.calls else "stop"
        facts |= {
            "gen_ai.response.model": redact(turn.served_by)[:_MAX_NAME_CHARS],
            "gen_ai.response.finish_reasons": (finish,),
            "gen_ai.usage.input_tokens": turn.input_tokens,
            "gen_ai.usage.output_tokens": turn.output_tokens,
            "pawl.cost": settings.cost({request.model: (turn.input_tokens, turn.output_tokens)}),
        }
        parts = [_text(said) for said in (turn.thought, turn.answer, turn.raw) if said not in (None, "")]
        parts += [
            {
                "type": "tool_call",
                "id": call,
                "name": asked.tool[:_MAX_NAME_CHARS],
                "arguments": excerpt(asked.arguments),
            }
            for call, asked in zip(reply.calls[:_MAX_CALLS_SHOWN], turn.calls, strict=False)
        ]
        content = {"gen_ai.output.messages": _output(parts, finish), "pawl.detail": excerpt(turn.fault or "")}
    return Span(request, f"chat {model}", (request.seq,), facts, content, is_client=True)


def _execute_tool(attempt: activities.CallAttempt) -> Span:
    started, outcome = attempt.started, attempt.finished.outcome
    facts: Attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": attempt.tool,
        "gen_ai.tool.type": "extension",
        "gen_ai.tool.call.id": started.call,
        "error.type": None if outcome.status == "ok" else outcome.status,
        "pawl.call.attempt": started.attempt,
        "pawl.call.effect": started.effect,
        "pawl.call.cached": outcome.copy_of is not None or None,
        "pawl.call.interrupted": attempt.finished.interrupted or None,
        "pawl.approval.id": started.approval,
    }
    content: Attributes = {
        "gen_ai.tool.call.arguments": attempt.arguments,
        "gen_ai.tool.call.result": excerpt(outcome.result) if outcome.status == "ok" else None,
        "pawl.detail": excerpt(outcome.error or ""),
    }
    return Span(attempt, f"execute_tool {attempt.tool}", (started.call, started.attempt), facts, content)


def _policy(ruling: activities.GateRuling) -> Span:
    decided = ruling.decided
    facts: Attributes = {
        "pawl.tool": ruling.tool,  # not gen_ai.tool.name, by which receivers would count it as a call
        "pawl.call.id": decided.call,
        "pawl.policy.decision": decided.decision,
        "pawl.policy.rules": decided.rules,
        "pawl.policy.version": decided.policy_version,
    }
    return Span(ruling, f"policy {ruling.tool}", (ruling.seq,), facts, {"pawl.detail": excerpt(decided.reason)})


def _approval(wait: activities.ApprovalWait) -> Span:
    facts: Attributes = {
        "pawl.tool": wait.tool,
        "pawl.call.id": wait.call,
        "error.type": "expired" if wait.status == "expired" else None,
        "pawl.approval.id": wait.approval,
        "pawl.approval.status": wait.status,
    }
    return Span(wait, f"approval {wait.tool}", (wait.seq,), facts, {})


def _text(said: Json) -> JsonObject:
    return {"type": "text", "content": excerpt(said)}


def _output(parts: list[JsonObject], finish: str) -> str:
    return to_json([{"role": "assistant", "parts": parts, "finish_reason": finish}])
