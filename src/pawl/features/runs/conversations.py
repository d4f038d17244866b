"""Giving a new run the history of its conversation: messages, placeholders, trusted values and classification."""

import string
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

import sqlalchemy as sa

from pawl.audit.journal import read_entries, replay
from pawl.audit.run_store import RunQuery, find_run
from pawl.domain.classification import Classification, highest
from pawl.domain.events import Inherited
from pawl.domain.placeholders import Values, escape, fill, placeholders_in, plain_placeholder
from pawl.domain.run import Run
from pawl.domain.users import User
from pawl.domain.values import Json, JsonObject, to_json, to_text
from pawl.gateway.gateway import Gateway
from pawl.gateway.masking.placeholder_transfer import unmask_for_transfer
from pawl.gateway.masking.scanner import Scanned
from pawl.gateway.masking.vault import open_values, runs_in_conversation
from pawl.gateway.masking.word_boundaries import RestoredText
from pawl.kernel.facts import Provenance
from pawl.runtime.system import System
from pawl.workspace.agents import Agent
from pawl.workspace.model import Workspace

MAX_CHARS = 12_000
"""The most characters of earlier messages in a conversation that a new run is shown. The oldest are dropped first."""
_MAX_QUOTED = 100
"""The most placeholders, typed by a user in one task, whose values are looked up in the conversation's earlier runs."""
_ARGUMENT_CHARS = 300
_WORD_CHARACTERS = string.ascii_letters + string.digits + string.punctuation


@dataclass(frozen=True)
class Conversation:
    """The earlier runs that a new one continues, and how much of them it is shown."""

    key: str
    """Identifies the conversation. Runs with the same key give the same placeholder to the same value."""
    run_ids: Sequence[str]
    """The ids of the conversation's earlier runs, newest first. All have the same user and agent as the new run."""
    max_runs: int
    max_chars: int = MAX_CHARS
    classification: Classification = "public"
    """The data classification of what the new run is given besides the conversation's history, such as attachments."""
    unfinished: tuple[str, ...] = ()
    """The ids of earlier runs whose outcome the user has not seen. The new run may not repeat their side effects."""
    is_chat: bool = False
    """Whether this is a chat, in which a message may ask about an earlier task instead of setting a new one."""


def named_conversation(gateway: Gateway, caller: User, agent: Agent, name: str) -> Conversation:
    """Find the caller's runs with this conversation name. Names are per user, so none reaches another user's runs."""
    key = gateway.vault_keys().digest("conversation", caller.actor, name)
    runs = RunQuery(caller.tenant, conversation=key, agent=agent.name)
    with gateway.database.read() as connection:
        return Conversation(key, runs.ids(connection, "newest", agent.history), agent.history)


def inherited_fields(
    system: System, caller: User, agent: Agent, conversation: Conversation, task: str, preceding: Sequence[str] = ()
) -> JsonObject:
    """Build the fields of `RunCreated` for a task that continues a conversation.

    `preceding` are messages that become part of the task without being trusted. An earlier run's text brings its
    classification along, so a run that the caller is no longer cleared for is left out.
    """
    whole_task = "\n\n".join([*preceding, task])
    with system.database.read() as connection:
        reader = _HistoryReader(system.gateway, connection, caller, conversation)
        shown = reader.newest_that_fit()
        quoted = reader.showing(sorted(placeholders_in(whole_task))[:_MAX_QUOTED])
    quoted_values = {placeholder: earlier.values[placeholder] for placeholder, earlier in quoted.items()}
    mentions = [(earlier, "\n".join(answer for _, answer in earlier.exchanges)) for earlier in shown]
    mentions += [(earlier, placeholder) for placeholder, earlier in quoted.items()]
    runs = [earlier.run for earlier in reader.read.values() if earlier]
    classes = [agent.classification, conversation.classification, *(run.classification for run in runs)]
    return {
        "input": _with_values(system.gateway, whole_task, quoted_values),
        "last_message": _with_values(system.gateway, task, quoted_values) if preceding else None,
        "conversation_key": conversation.key,
        "history": tuple(
            unmask_for_transfer(exchange, earlier.values) for earlier in shown for exchange in earlier.exchanges
        ),
        "earlier": tuple(earlier.run.id for earlier in shown for _ in earlier.exchanges),
        "inherited": _inherited(mentions, quoted_values),
        "unfinished": conversation.unfinished,
        "earlier_effects": _required_effects(system.workspace, agent, runs) if conversation.is_chat else (),
        "tainted_history": any(run.tainted for run in runs),
        "classification": highest(classes),
        "trusted_input": not agent.public and all(run.created.trusted_input for run in runs),
    }


@dataclass
class _EarlierRun:
    """An earlier run of a conversation, with the real values behind the placeholders in its messages."""

    run: Run
    values: Values
    max_chars: int
    """The length to which each of this earlier run's messages is cut in a later run's history."""

    @cached_property
    def provenance(self) -> Provenance:
        return Provenance(self.run, self.values)

    @cached_property
    def exchanges(self) -> list[tuple[str, str]]:
        """The run's messages as masked (user, agent) pairs, for a later run's history.

        The user's count as trusted text.
        """
        run, created = self.run, self.run.created
        quoted = placeholders_in(created.inherited.quoted) if created.inherited else set()
        texts = [
            fill(created.last_message or created.input, {placeholder: escape(placeholder) for placeholder in quoted})
        ]
        for call in run.calls.values():
            # An operator can reply too, and the user must not be shown values that only the operator typed.
            if (
                call.question
                and call.outcome
                and not call.child
                and all(map(self.is_users, placeholders_in(call.result)))
            ):
                texts += [call.question, str(call.result)]
        texts = [_clipped(text, self.max_chars) for text in (*texts, _outcome(run))]
        return list(zip(texts[::2], texts[1::2], strict=True))

    def is_users(self, placeholder: str) -> bool:
        """Return whether the run's own user typed the value behind a placeholder."""
        return plain_placeholder(placeholder) in self.run.placeholders.supplied.get(self.run.user.actor, ())


class _HistoryReader:
    """Reads a conversation's earlier runs on demand, so that no more are loaded than the new run needs."""

    def __init__(self, gateway: Gateway, connection: sa.Connection, caller: User, conversation: Conversation) -> None:
        self._gateway, self._connection, self._caller, self._conversation = gateway, connection, caller, conversation
        self.read: dict[str, _EarlierRun | None] = {}
        """The runs read so far, by id. None stands for one that is erased, or above the caller's clearance."""

    def newest_that_fit(self) -> list[_EarlierRun]:
        """Return the newest runs whose messages fit the limits on history, oldest first."""
        conversation, shown = self._conversation, list[_EarlierRun]()
        room = conversation.max_chars
        for earlier in islice(self._each(conversation.run_ids), conversation.max_runs):
            room -= sum(len(text) for exchange in earlier.exchanges for text in exchange)
            if conversation.max_chars == 0 or (room < 0 and shown):
                break
            shown.insert(0, earlier)
        return shown

    def showing(self, placeholders: Iterable[str]) -> dict[str, _EarlierRun]:
        """Find the newest run that showed each placeholder to the user, however far back that is."""
        found = {}
        for placeholder in placeholders:
            holders = runs_in_conversation(self._connection, self._conversation.key, placeholder)
            for earlier in self._each(run_id for run_id in self._conversation.run_ids if run_id in holders):
                if placeholder in earlier.values and placeholder in placeholders_in(_shown_to_user(earlier.run)):
                    found[placeholder] = earlier
                    break
        return found

    def _each(self, run_ids: Iterable[str]) -> Iterator[_EarlierRun]:
        for run_id in run_ids:
            if run_id not in self.read:
                self.read[run_id] = self._load(run_id)
            if earlier := self.read[run_id]:
                yield earlier

    def _load(self, run_id: str) -> _EarlierRun | None:
        row = find_run(self._connection, run_id)
        if row is None or not self._gateway.access.clears(self._caller, row.classification):
            return None
        run = replay(read_entries(self._connection, run_id))
        earlier = _EarlierRun(run, {}, self._conversation.max_chars // 3)
        said = placeholders_in([*chain(*earlier.exchanges), *_shown_to_user(run)])
        # Its history and attachments can hold thousands of other values, which the new run has no use for.
        earlier.values = open_values(self._connection, self._gateway.key_file, run_id, said)
        return earlier


def _required_effects(workspace: Workspace, agent: Agent, runs: Sequence[Run]) -> tuple[str, ...]:
    """Return the tools with side effects that the agent must call before answering, and that these runs called."""
    called = {call.tool for run in runs for call in run.calls.values()}
    called.update(tool for run in runs for tool in run.created.earlier_effects)
    tools = (workspace.tools.get(name) for name in agent.answer.requires if name in called)
    return tuple(tool.name for tool in tools if tool and (tool.effect != "read" or tool.agent))


def _inherited(mentions: Iterable[tuple[_EarlierRun, str]], quoted: Values) -> Inherited | None:
    """Collect what a new run inherits about the values in its conversation's history, or None if there is nothing.

    That is which values had a trusted source, which the user typed, and which a model wrote out in full.
    """
    trusted: dict[str, Json] = {}
    supplied: dict[str, str] = {}
    written: dict[str, str] = {}
    for earlier, text in mentions:
        values, prose = earlier.values, RestoredText(text, {})
        placeholders = sorted(placeholders_in(text) & values.keys())
        fields = [placeholder for placeholder in placeholders if earlier.provenance.trusted(values[placeholder].typed)]
        fields += [field for field in earlier.provenance.trusted_fields() if _is_mentioned(field, text, prose)]
        trusted |= {
            to_json(field): unmask_for_transfer(field, values)
            for field in fields
            if placeholders_in([field]) <= values.keys()
        }
        for placeholder in placeholders:
            if earlier.is_users(placeholder):
                supplied[placeholder] = unmask_for_transfer(placeholder, values)
            if plain_placeholder(placeholder) in earlier.run.placeholders.written:
                written[placeholder] = unmask_for_transfer(placeholder, values)
    if not (trusted or supplied or written or quoted):
        return None
    # Validation would turn each text that `unmask_for_transfer` has marked into a plain one.
    return Inherited.model_construct(
        trusted=tuple(trusted.values()),
        supplied=tuple(supplied.values()),
        written=tuple(written.values()),
        quoted=tuple(unmask_for_transfer(placeholder, quoted) for placeholder in quoted),
    )


def _is_mentioned(field: Json, text: str, prose: RestoredText) -> bool:
    if isinstance(field, str):
        return bool(field) and field in text
    return isinstance(field, int | float) and prose.holds(field)


def _with_values(gateway: Gateway, typed: str, values: Values) -> str:
    """Put the real values in place of the placeholders that a user has typed, marked so that they are masked again."""
    if not values:
        return typed
    masked = escape(typed)
    for placeholder in values:
        masked = masked.replace(escape(placeholder), placeholder)
    text: str = unmask_for_transfer(masked, values)
    if not isinstance(text, Scanned):
        return text
    scanned = gateway.scanner.scan(str(text))
    merged = Scanned.of(text, [*text.findings, *scanned.findings], text.number)
    merged.restricted = text.restricted | scanned.restricted
    return merged


def _shown_to_user(run: Run) -> list[Json]:
    """Return everything that a run showed its user: its answer and its questions."""
    ending = [run.ending.output, run.ending.detail] if run.ending else []
    return [*ending, *(call.question for call in run.calls.values())]


def _outcome(run: Run) -> str:
    """Return the agent's last message for an earlier run in a conversation: its answer, its question or its status."""
    ending = run.ending
    if ending and ending.status == "succeeded":
        answer = to_text(ending.output)
        return answer if ending.detail in answer else f"{answer}\n[{ending.detail}]"
    if run.asking_call and run.asking_call.question and not ending:
        return run.asking_call.question
    sent = [call.tool for call in run.calls.values() if call.may_have_acted]
    called = f" It had already called: {', '.join(sent)}." if sent else ""
    if ending:
        return f"[No answer. That run ended as {run.status}.{called}]"
    open_calls = (
        f"{call.tool} {_clipped(to_text(call.requested), _ARGUMENT_CHARS)}" for call in run.open_calls.values()
    )
    waiting = f" Not settled yet: {listed}." if (listed := "; ".join(open_calls)) else ""
    return f"[No answer yet. That run is still {run.status} and goes on separately: do not repeat it.{called}{waiting}]"


def _clipped(text: str, limit: int) -> str:
    """Shorten a text at a word boundary, so that a fragment of a number or an address never counts as trusted."""
    return text if len(text) <= limit else f"{text[:limit].rstrip(_WORD_CHARACTERS)}[…]"
