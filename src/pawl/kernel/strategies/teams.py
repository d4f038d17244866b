"""The team strategy: agents take turns, each in a run of its own, and share only a key-value board and messages.

A request opens a task for its recipient. A turn that sends no request of its own answers the task, and that answer is
the reply. Once all of a task's requests have replies, its owner gets another turn.
"""

from pawl.domain.events import Event
from pawl.domain.models import ToolSpec
from pawl.domain.run import Call, Run
from pawl.domain.run_ids import trace_id
from pawl.domain.strategy_events import BoardPosted, Intent, MessageSent, StepBegan, TurnClosed
from pawl.domain.strategy_state import Task
from pawl.domain.values import Json, to_text
from pawl.kernel.moves import Move, Wait
from pawl.kernel.results import clip
from pawl.kernel.strategies.context import StrategyContext, fail, succeed
from pawl.kernel.strategies.side_queries import object_schema
from pawl.kernel.transcript import observe
from pawl.workspace.agents import ASK_USER, POST, SEND_MESSAGE, Agent

USER = "(user)"
"""The sender name that stands for the user in a team's messages. No agent can have this name."""

_FIRST = "task1"
_ENTRY_CHARS, _EFFECT_CHARS = 4000, 300
_TEXT = {"type": "string", "minLength": 1, "maxLength": _ENTRY_CHARS}
_CLOSED = {"additionalProperties": False}


def next_move(ctx: StrategyContext) -> Move:
    """Return what a team of agents does next: deliver a turn's messages, start a turn, escalate, wait or answer."""
    run, team = ctx.run, ctx.agent.team
    assert team
    if not run.team.tasks:
        return _message(run, USER, team.lead or ctx.agent.peers[0], _FIRST, "request", run.created.input)
    for name, task in run.team.tasks.items():
        if task.call and run.calls[task.call].verdict:
            return _pass_on(ctx, name, task, run.calls[task.call])
    if reply := run.team.tasks[_FIRST].reply:
        escalated = [call.subject for call in run.calls.values() if call.purpose == "escalation"]
        validator = ctx.agent.answer.validator
        if validator and (problems := validator.masked_problems(ctx.real(reply.content), reply.content)):
            return fail("unusable_replies", f"The team's answer does not fit its schema: {'; '.join(problems)}.")
        return succeed(reply.content, f"Escalated: {', '.join(escalated)}." if escalated else "")
    ready = [name for name, task in run.team.tasks.items() if not (task.call or task.awaiting or task.reply)]
    if ready and sum(call.purpose == "turn" for call in run.calls.values()) < team.max_turns:
        request = run.team.tasks[ready[0]].request
        turn = ctx.propose(request.recipient, {"task": to_text(request.content)}, "turn", ready[0])
        return [StepBegan(step=len(run.steps) + 1, name=request.recipient), turn]
    if ready and not run.open_calls:
        return _escalate(ctx, _FIRST, f"The team has used up its {team.max_turns} turns.")
    return Wait()


def member_tools(team: Agent, member: str, descriptions: dict[str, str]) -> list[ToolSpec]:
    """Describe the built-in tools with which a member posts to the board and writes to its peers."""
    post = ToolSpec(
        name=POST,
        description="Put a finding on the team's board, in place of any with the same key.",
        parameters=object_schema(key=_TEXT | {"maxLength": 64}, value=_TEXT) | _CLOSED,
    )
    others = {name: descriptions[name] for name in team.peers if name != member and name in descriptions}
    usage = (
        "Send a peer a message when your turn ends. After a request, end your turn: you get another, with the reply. "
        "To reply to whoever asked you, just answer. Peers:"
    )
    to, intent = {"type": "string", "enum": list(others)}, {"type": "string", "enum": ["request", "inform"]}
    send = ToolSpec(
        name=SEND_MESSAGE,
        description="\n".join([usage, *(f"{name}: {description}" for name, description in others.items())]),
        parameters=object_schema(to=to, intent=intent, content=_TEXT) | _CLOSED,
    )
    return [post, send] if others else [post]


def documents_for(run: Run, team: Agent, call: Call) -> list[str]:
    """Build the context documents for a team member's turn, or for the supervisor of an escalated task.

    A member sees the messages about its task and the `inform` messages sent to it. A supervisor sees them all.
    """
    asked = {name for name, task in run.team.tasks.items() if task.request.within == call.subject}

    def is_seen(message: MessageSent) -> bool:
        informs = message.intent == "inform" and message.recipient == call.tool
        return call.purpose == "escalation" or informs or (message.task in asked and message.intent != "inform")

    messages = [
        f"{each.sender} to {each.recipient} ({each.intent}, {each.task}): {clip(to_text(each.content), _ENTRY_CHARS)}"
        for each in run.team.messages
        if is_seen(each)
    ]
    # Each turn starts afresh, and would do its task's effects again.
    turns = (each for each in run.children if each.purpose == "turn" and each.verdict == "ok")
    effects = [
        f"{turn.tool} ({turn.subject}): {tool} {clip(to_text(arguments), _EFFECT_CHARS)}"
        for turn in turns
        if call.purpose == "escalation" or turn.subject == call.subject
        for tool, arguments in turn.result["effects"]
    ]
    asker = run.team.tasks[call.subject].request.sender
    parts = {
        "The team": [team.instructions.strip(), f"You are asked by {asker}."],
        "The team's task": [] if call.subject == _FIRST and call.purpose == "turn" else [run.created.input],
        "Earlier in the conversation": [f"Task: {task}\nAnswer: {answer}" for task, answer in run.created.history],
        "The board": [f"{post.key} (by {post.author}): {post.value}" for post in run.team.board.values()],
        "Messages": messages,
        "Already called in earlier turns": effects,
    }
    return [*run.created.context, *("\n".join([f"{title}:", *lines]) for title, lines in parts.items() if lines)]


def _pass_on(ctx: StrategyContext, name: str, task: Task, call: Call) -> Move:
    """Return the events that publish a team member's posts and messages after its turn, or escalate a failed turn."""
    run, asker = ctx.run, task.request.sender
    if call.verdict != "ok":
        why = (call.outcome and call.outcome.error) or observe(run, call)
        is_stopped = call.child_update is not None and call.child_update.status == "killed"
        return fail("child_failed", why) if is_stopped or call.purpose == "escalation" else _escalate(ctx, name, why)
    if call.purpose == "escalation" or not call.child:
        sender = call.tool if call.child else USER
        return [_message(run, sender, asker, name, "reply", call.result), TurnClosed(task=name)]
    events: list[Event] = [
        BoardPosted(author=call.tool, key=to_text(post["key"]), value=to_text(post["value"]))
        for post in call.result["posts"]
    ]
    opened = len(run.team.tasks)
    for sent in call.result["messages"]:
        about, within = name, None
        if sent["intent"] == "request":
            opened += 1
            about, within = f"task{opened}", name
        events.append(_message(run, call.tool, sent["to"], about, sent["intent"], sent["content"], within))
    if opened == len(run.team.tasks):
        events.append(_message(run, call.tool, asker, name, "reply", call.result["answer"]))
    return [*events, TurnClosed(task=name)]


def _escalate(ctx: StrategyContext, name: str, why: str) -> Move:
    """Hand an unfinished task to the team's supervisor, or to the user if there is none."""
    assert ctx.agent.team
    supervisor, request = ctx.agent.team.supervisor, ctx.run.team.tasks[name].request
    text = (
        f"{request.recipient} has not finished this task: {clip(to_text(request.content), _ENTRY_CHARS)}\n"
        f"{why}\nGive the answer in its place."
    )
    tool, arguments = (supervisor, {"task": text}) if supervisor else (ASK_USER.name, {"question": text})
    began = StepBegan(step=len(ctx.run.steps) + 1, name=supervisor or USER)
    return [began, ctx.propose(tool, arguments, "escalation", name)]


def _message(
    run: Run, sender: str, recipient: str, task: str, intent: Intent, content: Json, within: str | None = None
) -> MessageSent:
    trace = trace_id(run.id, run.created.traceparent)
    return MessageSent(
        sender=sender, recipient=recipient, task=task, intent=intent, content=content, trace=trace, within=within
    )
