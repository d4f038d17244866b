"""The automatic calls to long-term memory: a search before a run's first step, and saving a summary at its end."""

from dataclasses import replace

from pawl.domain.events import RunEnded
from pawl.domain.strategy_events import CallProposed
from pawl.domain.switches import RunScope, strongest
from pawl.domain.tools import names_of
from pawl.domain.values import to_text
from pawl.kernel.strategies.context import StrategyContext
from pawl.workspace.tool_kind import MemoryKind
from pawl.workspace.tools import Tool

_ASKED_CHARS, _OUTCOME_CHARS = 300, 500
_EFFECTS_NOTED = 5


def recall_first(ctx: StrategyContext) -> CallProposed | None:
    """Propose a search of long-term memory for the run's task, if the run has just begun and `recall_first` is set."""
    run = ctx.run
    if run.steps or run.plan or "recall" in run.memory_calls or ctx.agent.flow:
        return None
    tool = _memory_tool(ctx, "recall")
    if not (tool and tool.config_as(MemoryKind).recall_first):
        return None
    return ctx.propose(tool.name, {"query": _shortened(run.created.input, MemoryKind.max_query_chars - 1)}, "recall")


def note_history(ctx: StrategyContext, ending: RunEnded) -> CallProposed | None:
    """Propose a call that saves to memory what the run was asked, what it did and how it ended.

    No model is asked for a summary: the answer is one already, and the actions come from the journal.
    """
    run, tool = ctx.run, _memory_tool(ctx, "remember")
    if not (tool and tool.config_as(MemoryKind).history):
        return None
    if "history" in run.memory_calls or run.created.parent or _was_about_memory(ctx):
        return None
    done = [
        f"{call.tool} {_shortened(to_text(call.requested), 120)}"
        for call in run.calls.values()
        if call.verdict == "ok" and call.sent_effect and not _is_memory(ctx, call.tool)
    ]
    outcome = (
        f"{ending.detail} {to_text(ending.output)}" if ending.status == "succeeded" else f"It failed. {ending.detail}"
    )
    lines = [
        f"Asked: {_shortened(run.created.input, _ASKED_CHARS)}",
        *(f"Did: {effect}" for effect in done[-_EFFECTS_NOTED:]),
        f"Outcome: {_shortened(outcome.strip(), _OUTCOME_CHARS)}",
    ]
    return ctx.propose(tool.name, {"kind": "task", "text": "\n".join(lines)}, "history")


def _memory_tool(ctx: StrategyContext, member: str) -> Tool | None:
    """Return the run's `recall` or `remember` tool, or None if it has none or an operator has switched it off.

    Turning memory off must not stop runs whose models never asked for it.
    """
    tools = (ctx.tools[name] for name in ctx.run.created.tools if _is_memory(ctx, name))
    if (tool := next((tool for tool in tools if tool.member == member), None)) is None:
        return None
    calling = replace(RunScope.of(ctx.run), tools=frozenset(names_of(tool.name)))
    return None if strongest(ctx.switches, calling) else tool


def _was_about_memory(ctx: StrategyContext) -> bool:
    """Tell whether the run used no tool but memory, or deleted something from memory.

    Saving such a run's summary would restore what was deleted, or keep a copy of an item that is later replaced.
    """
    calls = ctx.run.calls.values()
    inward = [call for call in calls if _is_memory(ctx, call.tool)]
    if any(ctx.tools[call.tool].member == "forget" for call in inward):
        return True
    did_more = any(call.verdict == "ok" and not _is_memory(ctx, call.tool) for call in calls)
    return not did_more and any(call.verdict == "ok" and call.result for call in inward)


def _is_memory(ctx: StrategyContext, name: str) -> bool:
    return name in ctx.tools and isinstance(ctx.tools[name].config, MemoryKind)


def _shortened(text: str, limit: int) -> str:
    """Cut a text to a length, without leaving half of a placeholder."""
    if len(text) <= limit:
        return text
    head = text[:limit]
    bracket = head.rfind("[")
    if bracket > max(head.rfind("]"), limit - 50):
        head = head[:bracket]
    return f"{head}…"
