"""Prints a run's events, its state and its approvals in the terminal."""

from collections.abc import Iterable

from rich.table import Table
from rich.text import Text

from pawl.cli import output
from pawl.domain import events as e
from pawl.domain import strategy_events
from pawl.domain.approvals import roles_asked
from pawl.domain.values import stamp, to_json, to_text
from pawl.domain.views import ApprovalView, FactView, InFlight, RunView
from pawl.features.runs.timeline import TimelineEntry

_MAX_CHARS = 400
_NOT_CLEARED = "the run is {}, and none of your roles is cleared for that"
_SOURCES = {
    "input": "the task",
    "reply": "a reply, step {step}",
    "context": "an attached document",
    "conversation": "the conversation so far",
    "result": "the result of {tool}, step {step}",
    "model": "written by the model",
    "edit": "edited by an approver",
    "workspace": "set by the tool's definition",
}
_DECISIONS = {"allow": ("allowed", "green"), "approve": ("needs approval", "yellow"), "deny": ("denied", "red")}
_REQUEST_STATES = {
    "unconfirmed": "not confirmed stopped",
    "stopped": "confirmed stopped",
    "in_doubt": "in doubt, so it may have taken effect",
    "took_effect": "took effect",
    "did_not_take_effect": "did not take effect",
}

Line = tuple[str, str, str]
"""One line of output: its label, its text and its Rich style."""


def show_entries(entries: Iterable[TimelineEntry]) -> None:
    """Print a line or two for each event."""
    for entry in entries:
        event = entry.event
        for label, text, style in _loop_lines(event) or _people_lines(event) or _strategy_lines(event):
            grid = Table.grid(padding=(0, 1))
            grid.add_column(width=11, style="dim")
            grid.add_column(overflow="fold")
            shown = text if len(text) <= _MAX_CHARS else f"{text[:_MAX_CHARS]}…"
            grid.add_row(label, Text(output.one_line(shown), style))
            output.show(grid)


def _loop_lines(event: e.Event) -> list[Line]:
    match event:
        case e.RunCreated():
            return [("task", event.input, "bold")]
        case e.StepObserved(aside=True):
            return []
        case e.StepThought(aside=True, turn=turn):
            return [("  think", turn.fault or to_text(turn.answer), "cyan")]
        case e.StepObserved():
            results = "1 new result" if len(event.calls) == 1 else f"{len(event.calls)} new results"
            news = results if event.calls else "the task" if event.step == 1 else "the run so far"
            return [(f"{event.step} observe", news, "dim")]
        case e.StepThought(turn=turn):
            said = [turn.thought, *(f"{call.tool} {to_text(call.arguments)}" for call in turn.calls)]
            said.append("an unusable reply" if turn.fault else "" if turn.calls else "ready to answer")
            return [("  think", text, "cyan") for text in said if text]
        case e.StepFailed():
            return [("  think", event.error, "red")]
        case e.StepCorrected():
            return [("  evaluate", f"sent back: {event.message}", "yellow")]
        case e.ModelReplaced():
            return [("  think", f"the model '{event.model}' takes over", "yellow")]
        case e.ContextCut():
            fate = "summarised" if event.summary else "dropped"
            return [("  observe", f"the context is full; {event.dropped_steps} steps are {fate}", "yellow")]
        case e.CallAdded():
            return [("  act", f"{event.purpose}: {event.tool} {to_text(event.arguments)}", "cyan")]
        case e.CallDecided():
            word, style = _DECISIONS[event.decision]
            rules = f" [{', '.join(event.rules)}]" if event.rules else ""
            lines = [("  policy", f"{event.tool} {word}{rules} {event.reason}", style)]
            if event.shadow_decision:
                would = f"with {', '.join(event.shadow_rules)} enforced: {_DECISIONS[event.shadow_decision][0]}"
                lines.append(("  shadow", would, "dim"))
            return lines
        case e.CallFinished(outcome=outcome):
            good, copy = outcome.status == "ok", outcome.copy_of
            dated = [("  act", f"a copy from {stamp(copy.time)[:19]}Z. {copy.because or ''}", "yellow")] if copy else []
            main = ("  act", to_text(outcome.result), "") if good else ("  act", f"{outcome.error}", "red")
            metadata = [("  act", to_text(outcome.metadata), "dim")] if outcome.metadata else []
            return [*dated, *metadata, main]
        case e.GroupChosen():
            return [("  act", f"now offered: {', '.join(event.tools)}", "dim")]
        case e.CallEvaluated(verdict="passed"):
            return [("  evaluate", "the result passed its checks", "green")]
        case e.CallEvaluated(verdict="failed"):
            return [("  evaluate", "; ".join(event.problems), "red")]
        case e.CallEvaluated():
            return [("  evaluate", "the call failed" if event.verdict == "error" else "done; it has no checks", "dim")]
        case e.RunClassified():
            return [("  policy", f"the run is now {event.classification}", "yellow")]
        case e.ValuesRevealed():
            shown = event.artifact or ", ".join(event.tokens)
            return [("  reveal", f"{shown} to {event.by or 'the tool'}. {event.reason}", "dim")]
        case e.ValuesErased():
            return [("erased", f"{', '.join(event.tokens)}, by {event.by}. {event.reason}", "dim")]
        case e.CallPostponed():
            return [("  waiting", f"{event.call} is tried again in {event.delay:.1f} s", "dim")]
        case e.CallWithdrawn():
            return [("  act", f"{event.call} is withdrawn, and will not be sent", "yellow")]
        case e.OutageWaiting():
            wait = f"next try in {event.delay:.0f} s, giving up at {stamp(event.until)[:19]}Z"
            return [("  waiting", f"{event.service} is unavailable; {wait}", "yellow")]
        case e.OutageExpired():
            return [("  waiting", f"{event.service} did not come back in time", "red")]
        case e.CallDoubted():
            return [("  evaluate", f"nobody knows whether {event.call} took effect", "red")]
    return []


def _people_lines(event: e.Event) -> list[Line]:
    match event:
        case e.ApprovalRequested() | e.RunEnded():
            return []  # `show_run` reports these
        case e.ApprovalVoted():
            verb, style = ("approved", "green") if event.decision == "approve" else ("rejected", "red")
            voter = f"{event.by}, for {event.covering.user}," if event.covering else event.by
            return [("  approval", f"{voter} {verb} it. {event.comment}", style)]
        case e.ApprovalReminded():
            return [("  approval", "a reminder is due", "dim")]
        case e.ApprovalEdited():
            return [("  approval", f"{event.by} changed the arguments to {to_text(event.arguments)}", "yellow")]
        case e.ApprovalEscalated():
            roles = sorted({role for need in event.requirements for role in roles_asked(need)})
            return [("  approval", f"escalated; now asking {', '.join(roles)}", "yellow")]
        case e.ApprovalClosed(status="expired" | "lapsed"):
            return [("  approval", f"{event.status}. {event.reason}", "red")]
        case e.QuestionAsked():
            return [("  question", event.question, "yellow")]
        case e.QuestionAnswered() | e.RunGuided():
            return [("  person", f"{event.by}: {event.text}", "")]
        case e.CallSupplied():
            return [("  person", f"{event.by} supplied {to_text(event.result)}", "")]
        case e.CallResolved():
            return [("  resolved", f"{event.call}: {event.resolution}, says {event.by or 'the lookup'}", "")]
        case e.RunPaused():
            return [("paused", f"by {event.by}. {event.reason}", "yellow")]
        case e.RunHeld():
            return [("paused", f"by the switch {event.switch}. {event.reason}", "yellow")]
        case e.RunResumed() | e.RunReleased():
            return [("resumed", f"by {event.by}" if isinstance(event, e.RunResumed) else "the switch was lifted", "")]
    return []


def _strategy_lines(event: e.Event) -> list[Line]:
    match event:
        case strategy_events.StepBegan(skipped=True):
            return [(f"{event.step} step", f"{event.name} is skipped", "dim")]
        case strategy_events.StepBegan():
            return [(f"{event.step} step", event.name, "bold")]
        case strategy_events.CallProposed():
            return [(f"  {event.purpose}", f"{event.tool} {to_text(event.arguments)}", "cyan")]
        case strategy_events.SideQueryOpened():
            return [("  aside", f"the model '{event.model}' is asked for a {event.topic}", "dim")]
        case strategy_events.TextSummarised(outcome="failed"):
            return [("  aside", "the text could not be summarised", "yellow")]
        case strategy_events.ResultJudged() | strategy_events.AnswerReviewed():
            style = "green" if event.verdict in ("good", "accept") else "red"
            return [("  evaluate", f"{event.verdict}. {event.reason}", style)]
        case strategy_events.PlanDrafted() | strategy_events.ValueFilled():
            return []  # the model's reply, which is printed just before, holds it
        case strategy_events.PlanAdvanced():
            return [("plan", line, "bold") for line in event.note.splitlines() if line]
        case strategy_events.PlanDropped():
            return [("plan", f"dropped. {event.reason}", "yellow")]
        case e.CallStarted(child=str()):
            return [("  act", f"delegated to {event.child}", "dim")]
        case strategy_events.ChildChanged(status="waiting_approval" | "waiting_input" | "paused" | "in_doubt"):
            return [("  child", f"{event.status}. {event.question or ''}", "yellow")]
        case strategy_events.ChildChanged() if event.outage:
            return [("  child", f"waits for {event.outage.service} until {stamp(event.outage.until)[:19]}Z", "yellow")]
        case strategy_events.ParentPaused():
            return [("paused", "with its parent", "yellow")]
        case strategy_events.ParentResumed():
            return [("resumed", "with its parent", "yellow")]
        case strategy_events.MessageSent():
            route = f"{event.sender} → {event.recipient} ({event.task})"
            return [(f"  {event.intent}", f"{route}: {to_text(event.content)}", "")]
        case strategy_events.BoardPosted():
            return [("  board", f"{event.key} = {event.value} ({event.author})", "")]
    return []


def show_run(run: RunView) -> None:
    """Print a run's state, and the command with which a person can continue it."""
    results = run.progress.results if run.progress else []
    output.fields(
        ("run", run.id),
        ("status", run.status),
        ("parent", run.parent),
        *(("child", f"{child.id}: {child.agent}, {child.status}") for child in run.children),
        ("reason", None if run.reason in ("answered", "killed") else run.reason),
        ("why", run.detail),
        ("switch", run.switch),
        ("last error", run.outage and run.outage.error),
        ("waits until", run.outage and run.outage.until),
        ("withheld", _NOT_CLEARED.format(run.classification) if run.withheld else None),
        *(("so far", f"{call.tool}: {to_text(call.result)[:_MAX_CHARS]}") for call in results),
        *(
            (
                "goes back" if call.predates_guidance else "waiting",
                f"{call.call}: {call.tool} {to_text(call.arguments)}",
            )
            for call in run.waiting_calls
        ),
        *(("in flight", describe_request(request)) for request in run.in_flight),
        *(
            ("in doubt", f"{doubt.call}: {doubt.tool} {to_text(doubt.arguments)}. {doubt.error}")
            for doubt in run.doubts
        ),
        *(("next", f"pawl resolve {run.id} {doubt.call} happened|not_happened|retry") for doubt in run.doubts),
        *(
            ("or", f"pawl resolve {run.id} {doubt.call} not_happened --errors-are-refusals")
            for doubt in run.doubts
            if doubt.is_tool_error
        ),
        *(("next", f"pawl approve {approval} --key APPROVER_KEY") for approval in run.approvals),
        *(
            ("file", f"{each.name}: pawl artifacts {run.id} {each.id}")
            for each in run.artifacts
            if each.for_requester or not each.unmasked
        ),
        ("question", run.question),
        ("next", run.question and f"pawl reply {run.id} TEXT"),
        ("used", f"{run.steps} steps, {run.tokens:,} tokens, {run.seconds:.1f} s"),
    )
    if run.status == "succeeded":
        output.say(f"\n{to_text(run.output)}", "bold")
    if run.hidden_note:
        output.say(run.hidden_note, "yellow")


def describe_request(request: InFlight) -> str:
    return f"{request.kind} {request.name}: {_REQUEST_STATES[request.state]}"


def _describe_origin(origin: e.Origin) -> str:
    where = _SOURCES[origin.source].format(tool=origin.tool, step=origin.step)
    is_traced = origin.source in ("input", "reply", "context", "result", "conversation")
    how = "trusted, from " if origin.trusted else "untrusted; first appeared in " if is_traced else ""
    return f"{'.'.join(map(str, origin.path))}: {how}{where}"


def _describe_fact(fact: FactView) -> str:
    before = f"{to_json(fact.before)} → " if fact.changed else ""
    return f"{fact.tool} {fact.field}: {before}{to_json(fact.value)}"


def show_approval(approval: ApprovalView) -> None:
    """Print an approval. Its arguments are never shortened, since nobody should approve what they cannot see."""
    needs = [f"{need.approved} of {need.count} from {need.asks} [{need.rule}]" for need in approval.requirements]
    voters = [f"{vote.by}, for {vote.covering_for}" if vote.covering_for else vote.by for vote in approval.votes]
    output.fields(
        ("approval", f"{approval.id}, revision {approval.revision}"),
        ("status", approval.status),
        ("asked by", f"{approval.requester}, through the agent {' → '.join([*approval.callers, approval.agent])}"),
        *([("via", approval.via)] if approval.via else []),
        ("delegated" if approval.callers else "task", approval.input[:_MAX_CHARS]),
        ("call", f"{approval.tool} {to_text(approval.arguments)}"),
        ("withheld", _NOT_CLEARED.format(approval.classification) if approval.withheld else None),
        *(("origin", _describe_origin(origin)) for origin in approval.origins),
        *(("changed" if fact.changed else "fact", _describe_fact(fact)) for fact in approval.facts),
        ("why", approval.reason),
        *(("needs", need) for need in needs),
        *(("vote", f"{by}: {vote.decision}. {vote.comment}") for by, vote in zip(voters, approval.votes, strict=True)),
        ("expires", approval.expires_at),
    )
