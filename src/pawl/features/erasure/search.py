"""Searching everything that a tenant has stored for one person's data.

Nothing is indexed by value, because an index would itself show which runs are about the same person. So every event
and every masked value is read, in short reads that hold up no writer.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import chain
from typing import Literal, TypeAlias

import sqlalchemy as sa

from pawl.audit import erasure, notes
from pawl.audit.admin_events import admin_stream, is_note
from pawl.audit.chain import Entry
from pawl.audit.definitions import all_definitions
from pawl.audit.event_store import EventQuery, newest_id, scan_payloads
from pawl.audit.journal import read_entries, replay
from pawl.audit.run_store import RunQuery, find_run
from pawl.domain.errors import Conflict, PawlError
from pawl.domain.run import Run
from pawl.domain.run_ids import root_of
from pawl.features.erasure.events import Obstacle
from pawl.features.erasure.file_text import searchable_text
from pawl.features.erasure.matching import Person, split_payload
from pawl.features.erasure.receipts import DataCopy
from pawl.features.evals.golden_sets import EVALS
from pawl.features.knowledge.service import read_documents
from pawl.features.memory import queries as memory_queries
from pawl.features.memory.values import ItemValues
from pawl.features.notifications import queries as notices
from pawl.gateway.masking import vault
from pawl.runtime import artifacts
from pawl.runtime.system import System

SearchStage: TypeAlias = Literal["events", "values", "files", "runs", "erasing"]
ProgressCallback: TypeAlias = Callable[[SearchStage, int, int], None]
"""A progress callback for an erasure, given the current stage, the items done so far, and the stage's total."""


def no_progress(stage: SearchStage, done: int, size: int) -> None:
    """Ignore progress, for a caller that has nowhere to show it."""


class PersonSearch:
    """A search of a tenant's stored data for one person, which is run before an erasure and again after it.

    It remembers which runs named the person. So once the full name is gone, a surname that was left behind in one of
    them is still recognised.
    """

    def __init__(self, system: System, tenant: str, person: Person, actor: str | None = None) -> None:
        """Prepare a search for a person.

        `actor` is their user account, if any, which results index after `person.values`.
        """
        self.person, self.actor = person, actor
        self.events_searched = 0
        self._system, self._database, self._tenant = system, system.database, tenant
        self._user = {len(person.values)}
        self._named: dict[str, set[int]] = {}
        """By root run id, the indexes of the person's values ever found in that run or its children."""
        self._conversations: dict[str, str] = {}
        """By run id, the key of the conversation whose runs share that run's placeholders."""
        self._named_in: defaultdict[str, set[int]] = defaultdict(set)
        """By conversation key, the indexes of the person's values found in its runs, even if since erased."""
        self._keywords: defaultdict[str, int] = defaultdict(int)
        """By stream id, a bit mask of the words from the person's values that occur in its events and masked values."""
        self._in_files: defaultdict[str, dict[str, set[int]]] = defaultdict(dict)
        """The indexes of the person's values found in each stored file, by run id and then by the file's hash."""
        self._clean_files: set[str] = set()
        self._unreadable_files: set[tuple[str, str]] = set()

    @property
    def unsearched_files(self) -> int:
        return sum(root_of(run_id) not in self._named for run_id, _ in self._unreadable_files)

    def find(self, progress: ProgressCallback = no_progress) -> list[DataCopy]:
        """Return every copy of the person's data. One that cannot be destroyed says why in `obstacle`."""
        self._keywords.clear()
        self._in_files.clear()
        copies: list[DataCopy] = []
        if self.person.values:
            copies += self._scan_events(progress)
            self._scan_vault(progress)
            self._scan_files(progress)
            copies += [*self._in_notices(), *self._in_documents(), *self._in_definitions(), *self._in_workspace()]
        copies += self._in_streams(progress)
        copies += self._in_memory({copy.id for copy in copies if copy.place == "run" and not copy.obstacle})
        return self._with_account(copies)

    # The quick pass over everything

    def _scan_events(self, progress: ProgressCallback) -> Iterator[DataCopy]:
        """Note which words from the person's values occur in each event stream, to pick the streams to examine closely.

        Administrative events are examined at once, and those that contain the person's data are yielded.
        """
        with self._database.read() as connection:
            last = newest_id(connection)
        admin, quick, self.events_searched = admin_stream(self._tenant), self.person.filter, 0
        for reached, rows in scan_payloads(self._database, self._tenant):
            for position, found in quick.keywords_in_each(row[-1] for row in rows).items():
                stream, seq, payload = rows[position]
                if stream != admin:
                    self._keywords[stream] |= found
                elif quick.passes(found):
                    said, who = split_payload(payload)
                    if inputs := self.person.inputs_in(said):
                        yield DataCopy("admin_event", f"{admin}/{seq}", inputs, "permanent")
                    elif inputs := self.person.inputs_in(who):
                        yield DataCopy("account", f"{admin}/{seq}", inputs, "permanent")
            self.events_searched += len(rows)
            progress("events", min(reached, last), last)

    def _scan_vault(self, progress: ProgressCallback) -> None:
        scan = vault.scan_tenant(self._database, self._tenant)
        done, size = 0, scan.count()
        with self._system.gateway.key_file.locked():  # a rotation would put values under a key that this has not got
            keys = self._system.gateway.vault_keys()
            for rows in scan:
                for row in rows:
                    value = vault.unseal(keys, row)
                    if value and (found := self.person.filter.keywords_in(f"{value.typed}\0{value.normal}")):
                        self._keywords[row.run_id] |= found
                        if row.conversation:
                            self._conversations[row.run_id] = row.conversation
                done += len(rows)
                progress("values", min(done, size), size)

    def _scan_files(self, progress: ProgressCallback) -> None:
        scan = artifacts.scan_tenant(self._database, self._tenant)
        done, size = 0, scan.count()
        for rows in scan:
            for run_id, digest in rows:
                if digest not in self._clean_files and (run_id, digest) not in self._unreadable_files:
                    self._scan_file(run_id, digest)
                done += 1
                progress("files", min(done, size), size)

    def _scan_file(self, run_id: str, digest: str) -> None:
        with self._database.read() as connection:
            keys = self._system.gateway.key_file.load(connection)
            content = artifacts.stored_content(connection, keys, run_id, digest)
        if content is None or (text := searchable_text(content)) is None:
            self._unreadable_files.add((run_id, digest))
        elif inputs := self.person.inputs_in(text):
            self._in_files[run_id][digest] = inputs
        else:
            self._clean_files.add(digest)

    # A close look at the streams that passed

    def _in_streams(self, progress: ProgressCallback) -> list[DataCopy]:
        with self._database.read() as connection:
            own = set(RunQuery(self._tenant, actor=self.actor).ids(connection)) if self.actor else set()
        likely = {stream for stream, found in self._keywords.items() if self.person.filter.passes(found)}
        likely.update(filter(is_note, self._keywords))  # one word of a name is enough there
        streams, copies = sorted(likely | own | self._in_files.keys()), {}
        for done, stream in enumerate(streams, 1):
            copies[stream] = self._in_stream(stream, is_own=stream in own)
            progress("runs", done, len(streams))
        # The rest of their trees and conversations may have only one word of a name. Earlier runs come first.
        earlier = dict(erasure.continuations(self._database, self._tenant)) if self._named else {}
        for stream in sorted(self._keywords):
            roots = (root_of(stream), *earlier.get(stream, ()))
            nearby = {index for root in roots for index in self._named.get(root, ())}
            nearby.update(self._named_in.get(self._conversations.get(stream, ""), ()))
            if nearby.difference(*(copy.inputs for copy in copies.get(stream, ()))):
                before = {index for copy in copies.get(stream, ()) for index in copy.inputs}
                found = self._in_stream(stream, nearby, is_own=stream in own)
                copies[stream] = [replace(copy, is_inferred=not copy.inputs <= before) for copy in found]
        return [copy for found in copies.values() for copy in found]

    def _in_stream(self, stream: str, nearby: Collection[int] = (), *, is_own: bool) -> list[DataCopy]:
        """Return what to erase for the person in one event stream: free text, a whole run, or its values and files."""
        with self._database.read() as connection:
            entries = read_entries(connection, stream)
            parts = [split_payload(entry.payload) for entry in entries if entry.payload]
            said, who = [said for said, _ in parts], [who for _, who in parts]
            if not find_run(connection, stream):
                # A note, or an erased run of which only the reason for the erasure is left.
                inputs = self.person.inputs_in(said) | self.person.shortened_in(chain.from_iterable(said))
                return [DataCopy("note", stream, inputs, self._note_obstacle(connection, stream))] if inputs else []
            files = self._in_files.get(stream, {})
            values = vault.Vault(connection, self._system.gateway.key_file, stream).values
            verdict = self.person.examine(said, values, set(nearby).union(*files.values()))
            inputs, actors = verdict.inputs.union(*files.values()), self.person.inputs_in(who)
            copies = [DataCopy("account", stream, actors, "permanent")] if actors else []
            if not (inputs or is_own):
                return copies
            self._named.setdefault(root_of(stream), set()).update(inputs)
            if stream in self._conversations:
                self._named_in[self._conversations[stream]] |= inputs
            run = _replayed(entries)
            obstacle = _run_obstacle(connection, run) if run else "damaged"
            stored = artifacts.stored_digests(connection, stream)
        if is_own or verdict.is_in_the_clear or run is None:
            inputs |= actors | (self._user if is_own else set())
            return [DataCopy("run", stream, inputs, obstacle, verdict.placeholders)]
        if verdict.placeholders:
            copies.append(DataCopy("run_values", stream, verdict.inputs, obstacle, verdict.placeholders))
        for artifact_id, artifact in run.artifacts.items():
            # Nobody can tell which values a picture shows, so every file that was never masked goes.
            if artifact.digest in files or (artifact.unmasked and artifact.digest in stored):
                copies.append(
                    DataCopy("artifact", f"{stream}/{artifact_id}", files.get(artifact.digest, inputs), obstacle)
                )
        return copies

    def _note_obstacle(self, connection: sa.Connection, stream: str) -> Obstacle | None:
        try:
            notes.require_erasable_note(connection, self._tenant, stream)
        except erasure.UnderLegalHold:
            return "legal_hold"
        return None

    # Everything outside the journal

    def _in_memory(self, whole_runs: Collection[str]) -> Iterator[DataCopy]:
        """Yield the memory items that contain the person's data or belong to their account.

        An item that was written by one of `whole_runs`, which are to be erased entirely, is marked for deletion even if
        the data in it is masked.
        """
        for items in memory_queries.scan_items(self._database, self._tenant):
            keys, found = self._system.gateway.vault_keys(), []
            for item in items:
                nearby = self._named.get(root_of(item.run_id), ())
                verdict = self.person.examine([item.key, item.text], ItemValues.of(keys, item).values, nearby)
                if item.owner == self.actor:
                    found.append((item, DataCopy("memory", item.id, verdict.inputs | self._user)))
                elif verdict.is_in_the_clear or (verdict.inputs and item.run_id in whole_runs):
                    found.append((item, DataCopy("memory", item.id, verdict.inputs, None, verdict.placeholders)))
                elif verdict.inputs:
                    found.append((item, DataCopy("memory_values", item.id, verdict.inputs, None, verdict.placeholders)))
            with self._database.read() as connection:
                held = memory_queries.held_items(connection, self._tenant, [item for item, _ in found])
            for item, copy in found:
                copy.obstacle = "legal_hold" if item.id in held else None
                yield copy

    def _in_notices(self) -> Iterator[DataCopy]:
        for rows in notices.scan_texts(self._database, self._tenant):
            for notice, body, error in rows:
                if inputs := self.person.inputs_in([split_payload(body)[0], error]):
                    yield DataCopy("notice", notice, inputs)

    def _in_documents(self) -> Iterator[DataCopy]:
        for document in read_documents(self._system.gateway, self._tenant):
            if inputs := self.person.inputs_in([document.name, document.origin, "\n".join(document.passages)]):
                yield DataCopy("document", document.id, inputs, "company_document")

    def _in_definitions(self) -> Iterator[DataCopy]:
        for definition in all_definitions(self._database):
            if inputs := self.person.inputs_in(definition.body):
                yield DataCopy("definition", definition.version, inputs, "permanent")

    def _in_workspace(self) -> Iterator[DataCopy]:
        """Search the evaluation sets and the word lists, which are the files that hold customers' data."""
        root = self._system.root
        word_lists = [root / listed.file for listed in self._system.settings.masking.words if listed.file]
        for path in sorted({*(root / EVALS).rglob("*"), *word_lists}):
            name = str(path.relative_to(root))
            if path.is_file() and (inputs := self.person.inputs_in([name, searchable_text(path.read_bytes())])):
                yield DataCopy("workspace_file", self.person.without(name), inputs, "company_document")

    def _with_account(self, copies: list[DataCopy]) -> list[DataCopy]:
        """Add to the search results the places where the person's user account stays on record.

        Those are the account itself, and other people's runs in which the person acted, for example as an approver.
        """
        if self.actor is None:
            return copies
        acts = EventQuery(self._tenant, actor=self.actor, of_runs=RunQuery(self._tenant, not_actor=self.actor))
        with self._database.read() as connection:
            places = {self.actor, *acts.streams(connection)}
        for copy in copies:
            if copy.place in ("run", "account") and copy.id in places:
                places.remove(copy.id)
                copy.inputs |= self._user
        return [*copies, *(DataCopy("account", place, self._user, "permanent") for place in places)]


def _replayed(entries: list[Entry]) -> Run | None:
    """Rebuild a run's state from its events, or return None if they are damaged."""
    try:
        return replay(entries)
    except (PawlError, ValueError, LookupError):
        return None


def _run_obstacle(connection: sa.Connection, run: Run) -> Obstacle | None:
    """Return why a run cannot be erased, if it cannot.

    An unfinished run keeps even its masked values. Without them it would not recognise the name when a tool returns it,
    and would record it unmasked.
    """
    try:
        erasure.require_erasable(connection, run)
    except erasure.UnderLegalHold:
        return "legal_hold"
    except Conflict:
        return "unfinished"
    return None
