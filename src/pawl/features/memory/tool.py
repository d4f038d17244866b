"""The tools `recall`, `remember` and `forget`. Like all tools, their calls are checked by policy and recorded."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import structlog

from pawl.domain.classification import CLASSIFICATIONS, exceeds, highest
from pawl.domain.errors import PawlError, Unavailable
from pawl.domain.knowledge import Stopped
from pawl.domain.tools import Labels, Outcome, RunContext, ToolContext
from pawl.domain.users import User
from pawl.domain.values import JsonObject
from pawl.features.memory.config import Memory
from pawl.features.memory.store import DecryptedItem, shared_memory
from pawl.gateway.masking.placeholder_transfer import unmask_for_transfer
from pawl.gateway.masking.scanner import Scanned
from pawl.runtime.system import System
from pawl.tools.attempt import Backend, CannotSend, Resources, ToolAttempt, doubtful, failed, in_thread
from pawl.workspace.fields import NAME
from pawl.workspace.tools import Tool

log = structlog.get_logger()

_TRUSTED = Labels(tainted=False, classification="public")
"""The trust and classification labels of a result that contains only text written by Pawl."""
_BESIDE = "This run has read untrusted text, so the earlier item stays too. The user can delete either."


class MemoryBackend(Backend):
    """Runs agents' calls to recall, remember and forget."""

    def __init__(self, resources: Resources) -> None:
        system = resources.require(System)
        self._memory = shared_memory(system)
        self._access = system.access

    def prepare(self, tool: Tool, arguments: JsonObject, context: ToolContext) -> ToolAttempt:
        assert isinstance(context, RunContext)
        if tool.member != "recall" and exceeds(context.labels.classification, tool.classification):
            raise CannotSend(
                f"This run has seen {context.labels.classification} data, and this memory is for "
                f"{tool.classification} data at most. Nothing was changed. Go on without it."
            )
        work = {"recall": self._recall, "remember": self._remember, "forget": self._forget}[tool.member or ""]
        return _MemoryAttempt(partial(work, tool, arguments, context), tool, context)

    def _recall(self, tool: Tool, arguments: JsonObject, context: RunContext) -> Outcome:
        user = User(id=context.user, actor=context.actor, tenant=context.tenant, roles=context.roles)
        ceiling = min(self._access.clearance(user), tool.classification, key=CLASSIFICATIONS.index)
        query, kind, period = arguments.get("query", ""), arguments.get("kind"), arguments.get("period", "")
        found = self._memory.recall(context, ceiling, query, kind, period, tool.config_as(Memory).items)
        supplied = defaultdict(list)
        for each in found:
            for placeholder, actors in each.contents.suppliers.items():
                for actor in actors:
                    supplied[_unmaskable(actor)].append(unmask_for_transfer(placeholder, each.contents.values))
        labels = Labels(
            tainted=any(each.item.tainted for each in found),
            classification=highest(each.item.classification for each in found),
            supplied=dict(supplied) or None,
        )
        return Outcome(status="ok", result=[_shown(each) for each in found], labels=labels)

    def _remember(self, tool: Tool, arguments: JsonObject, context: RunContext) -> Outcome:
        kept = self._memory.remember(context, arguments["kind"], arguments["text"], arguments.get("key", ""))
        result: JsonObject = {"remembered": _unmaskable(kept.id)}
        if kept.replaced:
            result["replaced"] = list(map(_unmaskable, kept.replaced))
        if kept.contradicts:
            result |= {"beside": list(map(_unmaskable, kept.contradicts)), "note": _BESIDE}
        return Outcome(status="ok", result=result, labels=_TRUSTED)

    def _forget(self, tool: Tool, arguments: JsonObject, context: RunContext) -> Outcome:
        """Delete a remembered item. A missing item is not an error, as a retry of this call would find it gone."""
        was_there = NAME.fullmatch(arguments["id"]) and self._memory.forget(context, arguments["id"])
        absent = {"forgotten": False, "note": "There is no such item. Take the id from a recall."}
        return Outcome(status="ok", result={"forgotten": True} if was_there else absent, labels=_TRUSTED)


def _unmaskable(name: str) -> str:
    """Mark one of Pawl's own ids, so that no detector mistakes it for a secret."""
    return Scanned.of(name, [], is_name=True)


def _shown(opened: DecryptedItem) -> JsonObject:
    item, values = opened.item, opened.contents.values
    shown: JsonObject = {"id": _unmaskable(item.id), "kind": item.kind, "noted": opened.about.day.isoformat()}
    for name, text in (("key", item.key), ("text", item.text)):
        if text:
            shown[name] = unmask_for_transfer(text, values)
    if item.tainted:
        shown["untrusted"] = True
    return shown


class _MemoryAttempt:
    def __init__(self, work: Callable[[], Outcome], tool: Tool, context: RunContext) -> None:
        self._work, self._tool, self._stop = work, tool, context.cancelled

    def start(self) -> asyncio.Future[Outcome]:
        return in_thread(self._run, self._tool.name)

    def interrupt(self) -> None:
        self._stop.set()

    def cut_short(self, why: str) -> Outcome:
        return doubtful(self._tool, why)

    def _run(self) -> Outcome:
        try:
            return self._work()
        except Stopped:
            return failed("Nothing was changed.")
        except Unavailable as error:  # a commit may have gone through all the same
            return doubtful(self._tool, str(error), retryable=True)
        except PawlError as error:
            return failed(str(error))
        except Exception as error:
            log.exception("memory failed", tool=self._tool.name)
            return failed(f"Memory failed with {type(error).__name__}. The server's log has more.")
