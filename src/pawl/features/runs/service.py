"""Starting runs, and reading them: their state, their events as they are committed, and the files they produced."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pawl.audit.actors import find_actor
from pawl.audit.definitions import store_definitions
from pawl.audit.journal import Commit, read_entries, replay
from pawl.audit.run_store import RunQuery, find_run
from pawl.domain.errors import Conflict, Forbidden, Gone, InvalidRequest, NotFound, agent_not_found, suggest
from pawl.domain.events import RunCreated, Status, ValuesRevealed
from pawl.domain.placeholders import ALL_KINDS
from pawl.domain.run import ENDED, Run
from pawl.domain.run_ids import read_traceparent
from pawl.domain.tools import Artifact
from pawl.domain.users import User
from pawl.domain.values import JsonObject, new_id, stamp
from pawl.domain.views import AgentView, EventView, Page, RunSummary, RunView
from pawl.features.masking.reveals import REVEAL_WINDOW, record_echo, show_run
from pawl.features.runs.conversations import Conversation, inherited_fields, named_conversation
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.visibility import listed_runs, read_run, require_readable, view_event, voter_for
from pawl.kernel.arguments import last_page_call
from pawl.kernel.run_creation import first_event, require_may_start, today_in, usable_tool_specs
from pawl.kernel.switches import obey_switches
from pawl.runtime.artifacts import content_of
from pawl.runtime.system import System
from pawl.runtime.transaction import RunTransaction
from pawl.storage import locks
from pawl.storage.database import Transaction
from pawl.storage.locks import join_admissions
from pawl.workspace.agents import Agent
from pawl.workspace.flows import unconditional
from pawl.workspace.model import Workspace

MAX_DOCUMENTS = 100


def list_agents(system: System, caller: User) -> Page[AgentView]:
    """List the agents that the caller may start."""
    workspace = system.workspace
    views = [
        AgentView(
            name=agent.name,
            description=agent.description,
            version=workspace.agent_snapshots[agent.name].version,
            tools=[spec.name for spec in usable_tool_specs(workspace, system.access, caller, agent)],
        )
        for agent in workspace.agents.values()
        if caller.holds_any(agent.roles) and system.access.clears(caller, agent.classification)
    ]
    return Page(items=views)


def start_run(
    system: System,
    caller: User,
    agent: str,
    input: str,
    *,
    context: Sequence[str] = (),
    conversation: str | None = None,
    tools: Sequence[str] | None = None,
    idempotency_key: str | None = None,
    traceparent: str | None = None,
) -> RunView:
    """Create a run and return at once, leaving it to run in the background. An invalid `traceparent` is ignored."""
    create = prepare_run(
        system, caller, agent, input, context, conversation, tools, idempotency_key, traceparent, echoed=True
    )
    return show_run(system, caller, system.database.write(create))


def prepare_run(
    system: System,
    caller: User,
    agent: str,
    input: str,
    context: Sequence[str] = (),
    conversation: str | None = None,
    tools: Sequence[str] | None = None,
    idempotency_key: str | None = None,
    traceparent: str | None = None,
    *,
    continues: Conversation | None = None,
    preceding: Sequence[str] = (),
    echoed: bool = False,
) -> Callable[[Transaction], Run]:
    """Validate a task and detect its sensitive values, and return a function that creates its run in a transaction.

    A chat passes the runs that it `continues`, and any `preceding` messages that belong to the task. `echoed` says that
    the caller is shown the real values in their task, which is recorded.
    """
    workspace = system.loaded.current_workspace()
    definition = require_startable(system, caller, agent, workspace)
    if len(context) > MAX_DOCUMENTS:
        message = f"The context has {len(context)} texts, and the limit is {MAX_DOCUMENTS}. Send fewer."
        raise InvalidRequest(message, code="too_large")
    input = inputs.text("input", input, inputs.MAX_TEXT_CHARS, required=True)
    inputs.text("input", "".join([*preceding, input]), inputs.MAX_TEXT_CHARS)
    documents = tuple(inputs.text("context", document, inputs.MAX_TEXT_CHARS) for document in context)
    conversation = conversation and inputs.text("conversation", conversation, 200)
    key = idempotency_key and inputs.text("Idempotency-Key", idempotency_key, 255)
    run_id = new_id("run")
    specs = usable_tool_specs(workspace, system.access, caller, definition, tools)
    called = (step.tool or step.agent for step in unconditional(definition.flow or ()) if not step.optional)
    if missing := {*definition.answer.requires, *filter(None, called)}.difference(spec.name for spec in specs):
        problem = f"'{agent}' cannot answer without {', '.join(sorted(missing))}"
        message = f"{problem}. Keep it in 'tools', and use a key whose roles permit it."
        raise InvalidRequest(message, code="tool_not_allowed")
    today, keys = today_in(workspace, system.journal.clock()), system.gateway.vault_keys()
    event, snapshots = first_event(workspace, caller, definition, specs, today)
    given: JsonObject = {
        "input": input,
        "context": documents,
        "traceparent": read_traceparent(traceparent),
        "trusted_input": not definition.public,
        "idempotency_key": keys.digest("idempotency key", caller.actor, key) if key else None,
        "request_digest": keys.digest("request", key, agent, input, documents, conversation, tools) if key else None,
    }
    if conversation:
        continues = named_conversation(system.gateway, caller, definition, conversation)
        given |= {"conversation": conversation}
    if continues:
        given |= inherited_fields(system, caller, definition, continues, input, preceding)
    elif definition.delegates:  # so that the runs of its tree agree on their placeholders
        given |= {"conversation_key": keys.digest("tree", run_id)}
    event = event.model_copy(update=given)
    event = system.gateway.scanner.scan_event(event)

    def begin(tx: RunTransaction) -> Run:
        run = _unless_killed(tx)
        if echoed:
            record_echo(tx)
        return run

    def create(transaction: Transaction) -> Run:
        join_admissions(transaction)
        if earlier := _same_request(transaction, event):
            return earlier
        store_definitions(transaction, snapshots)
        return system.recorder.create(transaction, run_id, event, begin)

    return create


def require_startable(system: System, caller: User, name: str, workspace: Workspace | None = None) -> Agent:
    """Return the named agent, or raise if it does not exist or the caller may not start it."""
    agents = (workspace or system.workspace).agents
    if name not in agents:
        theirs = [agent.name for agent in agents.values() if caller.holds_any(agent.roles)]
        raise agent_not_found(name, theirs)
    require_may_start(caller, agents[name])
    system.access.require_clearance(caller, agents[name].classification, f"The agent '{name}'")
    return agents[name]


def _same_request(transaction: Transaction, event: RunCreated) -> Run | None:
    """Return the run that an earlier request with the same Idempotency-Key started, if there is one."""
    if event.idempotency_key is None:
        return None
    transaction.lock(locks.REQUEST, event.idempotency_key)
    started = RunQuery(event.user.tenant, idempotency_key=event.idempotency_key).ids(transaction.connection)
    if not started:
        return None
    run = replay(read_entries(transaction.connection, started[0]))
    if run.created.request_digest != event.request_digest:
        message = f"This Idempotency-Key started {run.id} with a different request. Use a new key."
        raise Conflict(message, code="idempotency_key_reused")
    return run


def _unless_killed(tx: RunTransaction) -> Run:
    obey_switches(tx)
    if ending := tx.run.ending:
        message = f"A kill switch ({ending.switch}) refuses this run. An operator can lift it."
        raise Conflict(message, code="held_by_switch")
    return tx.run


def get_run(system: System, caller: User, run_id: str) -> RunView:
    return show_run(system, caller, read_run(system.gateway, caller, run_id))


def list_runs(
    gateway: Gateway,
    caller: User,
    *,
    status: Status | None = None,
    agent: str | None = None,
    user: str | None = None,
    cursor: str | None = None,
    limit: int = inputs.DEFAULT_PAGE,
) -> Page[RunSummary]:
    """List the runs that the caller may see, newest first. Status `in_doubt` (unknown outcome) includes killed runs."""
    runs = listed_runs(gateway.access, caller)
    if status:
        runs = replace(runs, in_doubt=True) if status == "in_doubt" else replace(runs, statuses=[status])
    if agent:
        runs = replace(runs, agent=inputs.name("agent", agent))
    user = user and inputs.user_id(user).lower()
    page = inputs.page(cursor, limit)
    with gateway.database.read() as connection:
        if user:
            actor = find_actor(connection, caller.tenant, user)
            if actor is None or runs.actor not in (None, actor):
                return Page(items=[])
            runs = replace(runs, actor=actor)
        items, more = runs.page(connection, page)
    return Page(items=items, next=more)


def list_events(
    system: System, caller: User, run_id: str, after: int = 0, limit: int = inputs.MAX_PAGE
) -> Page[EventView]:
    """Return a page of a run's events, oldest first, beginning after the sequence number `after`."""
    with system.database.read() as connection:
        require_readable(system.gateway, connection, caller, run_id)
        entries = read_entries(connection, run_id, after, limit + 1)
    more = str(entries[limit - 1].seq) if len(entries) > limit else None
    return Page(items=[view_event(system.access, caller, entry) for entry in entries[:limit]], next=more)


@dataclass(frozen=True)
class RunUpdate:
    """A run's new events, and its status after them."""

    events: list[EventView]
    status: Status
    is_idle: bool
    """Whether no events are left to read, and the run does nothing more until a person acts or time passes."""

    @property
    def is_over(self) -> bool:
        return self.is_idle and self.status in ENDED


async def follow(
    system: System, caller: Callable[[], User], run_id: str, after: int = 0, *, poll: float = 0.25
) -> AsyncGenerator[RunUpdate]:
    """Yield a run's new events, which may be none, after each commit or poll until the run has ended.

    Commits of this process arrive at once, and those of others within `poll` seconds. `caller` is asked each time, so
    that revoking a key also ends its streams.
    """
    loop, grown = asyncio.get_running_loop(), asyncio.Event()

    def listener(commit: Commit) -> None:
        if commit.stream == run_id:
            loop.call_soon_threadsafe(grown.set)

    with system.journal.listening(listener):
        while True:
            grown.clear()
            news = await asyncio.to_thread(lambda seq: read_update(system, caller(), run_id, seq), after)
            yield news
            if news.is_over:
                return
            after = news.events[-1].seq if news.events else after
            if len(news.events) < inputs.MAX_PAGE:
                with suppress(TimeoutError):
                    async with asyncio.timeout(poll):
                        await grown.wait()


def read_update(system: System, caller: User, run_id: str, after: int) -> RunUpdate:
    """Read one page of a run's events after the sequence number `after`, with the run's status."""
    with system.database.read() as connection:
        require_readable(system.gateway, connection, caller, run_id)
        row = find_run(connection, run_id)
        assert row
        entries = read_entries(connection, run_id, after, inputs.MAX_PAGE)
    is_due = row.wake_at is not None and row.wake_at <= max(row.updated_at, stamp(system.journal.clock()))
    busy = is_due or row.status == "running"  # in a child, if not here
    events = [view_event(system.access, caller, entry) for entry in entries]
    return RunUpdate(events, row.status, not busy and len(entries) < inputs.MAX_PAGE)


def open_artifact(system: System, caller: User, run_id: str, artifact_id: str) -> Artifact:
    """Return a file that a run produced, with its content.

    If the file may show real values that are otherwise masked, the access is first recorded in the run.
    """
    run = read_run(system.gateway, caller, run_id)
    system.access.require_clearance(caller, run.classification, "This run")
    if (artifact := run.artifacts.get(artifact_id)) is None:
        message = f"This run has no artifact {artifact_id[:80]!r}. {suggest(artifact_id, run.artifacts)}"
        raise NotFound(message, code="artifact_not_found")
    if not may_open(system, caller, run, artifact_id):
        kinds = " and ".join(artifact.kinds) or ALL_KINDS
        message = f"{artifact.name} may show masked values. Opening it takes a role whose 'reveals' lists {kinds}."
        raise Forbidden(message, code="reveal_not_allowed")
    with system.database.read() as connection:
        content = content_of(connection, system.gateway.key_file.load(connection), run.id, artifact)
    if content is None:
        cause = "It was erased" if run.placeholders.erased else "It is damaged, or its key is lost"
        message = f"{artifact.name} cannot be opened. {cause}. A backup may still have it."
        raise Gone(message, code="artifact_unreadable")
    since = system.journal.clock() - REVEAL_WINDOW
    if artifact.unmasked and run.placeholders.revealed.get((caller.actor, artifact_id), since) <= since:
        event = ValuesRevealed(tokens=(), artifact=artifact_id, to="reader", by=caller.signature)
        system.recorder.record(run.id, lambda tx: tx.append(event, caller.actor)).result()
    return artifact.model_copy(update={"content": content})


def may_open(system: System, caller: User, run: Run, artifact_id: str) -> bool:
    """Return whether a caller who may read the run may also open this file.

    A file that may show masked values takes a role that reveals them. The requester may open files made for them. An
    approver may also open files that show only names and addresses, and the screenshot that their call acts on.
    """
    artifact = run.artifacts[artifact_id]
    is_theirs = artifact.for_requester and caller.actor == run.user.actor
    is_revealed = all(system.access.reveals(caller, kind) for kind in artifact.kinds or [ALL_KINDS])
    if is_theirs or is_revealed or not artifact.unmasked:
        return True
    return any(
        artifact.kinds or artifact_id == screenshot_for(run, approval.call)
        for approval in run.approvals.values()
        if caller.actor in approval.votes
        or (approval.status == "pending" and voter_for(system.gateway, caller, run, approval))
    )


def screenshot_for(run: Run, call_id: str) -> str | None:
    """Return the id of the screenshot of the page that a browser call would act on, if there is one."""
    shown = last_page_call(run, run.calls[call_id])
    return shown.artifacts[-1] if shown and shown.artifacts else None
