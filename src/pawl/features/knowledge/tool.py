"""The tool with which agents search company documents, and the search service behind it."""

import asyncio
import threading
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from pawl.audit.run_store import find_run
from pawl.domain.classification import CLASSIFICATIONS
from pawl.domain.errors import PawlError, Unavailable
from pawl.domain.knowledge import Reader, Stopped
from pawl.domain.models import ModelError
from pawl.domain.tools import Outcome, ToolContext
from pawl.domain.users import User
from pawl.domain.values import JsonObject
from pawl.features.knowledge.config import KnowledgeSearch, KnowledgeSettings
from pawl.gateway.gateway import Gateway
from pawl.runtime.system import System, shared_service
from pawl.tools.attempt import Backend, Resources, ToolAttempt, failed, in_thread
from pawl.tools.results import succeeded
from pawl.workspace.settings import Settings
from pawl.workspace.tools import Tool

if TYPE_CHECKING:
    from pawl.features.knowledge.search import Library

log = structlog.get_logger()

_EXTRA = ("bs4", "docx", "huggingface_hub", "lxml", "onnxruntime", "pypdf", "qdrant_client", "tokenizers")
_NOTHING = "Nothing relevant was found. Try other words once, or say that the documents do not cover it."


class Knowledge:
    """The embedding model and the search indexes, which the tool, the API and the console share."""

    def __init__(self, gateway: Gateway, settings: Settings, root: Path) -> None:
        if missing := [module for module in _EXTRA if find_spec(module) is None]:
            message = f"Knowledge needs {missing[0]}, from Pawl's extra 'knowledge'. Install pawl-os[knowledge]."
            raise PawlError(message, code="extra_missing")
        from pawl.features.knowledge.embedder import GatedEmbedder

        self.settings = settings
        embeddings = settings.of(KnowledgeSettings).embeddings
        self.embedder: GatedEmbedder = GatedEmbedder(embeddings, root, gateway.scanner.redact)
        self._database, self._key_file, self._root = gateway.journal.database, gateway.key_file, root
        self._opening = threading.Lock()
        self._library: Library | None = None

    @property
    def library(self) -> "Library":
        """Return the search service, created on first use because Qdrant is slow to import."""
        from pawl.features.knowledge.search import Library

        with self._opening:
            if self._library is None:
                self._library = Library(self._database, self._key_file, self.embedder, self.settings, self._root)
            return self._library


@shared_service
def shared_knowledge(system: System) -> Knowledge:
    """Return the shared embedding model and document search indexes.

    Invalid settings raise an error, because falling back to defaults could select another embedding model.
    """
    settings = system.settings.require("embeddings", "qdrant", "knowledge", "masking")
    return Knowledge(system.gateway, settings, system.root)


class KnowledgeBackend(Backend):
    """Runs agents' document searches, with the rights of each run's user."""

    def __init__(self, resources: Resources) -> None:
        system = resources.require(System)
        self._gateway = system.gateway
        self._knowledge = partial(shared_knowledge, system)

    def prepare(self, tool: Tool, arguments: JsonObject, context: ToolContext) -> ToolAttempt:
        return _SearchAttempt(partial(self._search, tool, arguments["query"], context), tool.name, context.cancelled)

    def _search(self, tool: Tool, query: str, context: ToolContext) -> Outcome:
        user = User(id=context.user, actor="", tenant=context.tenant, roles=context.roles)
        clearance = min(self._gateway.access.clearance(user), tool.classification, key=CLASSIFICATIONS.index)
        reader = Reader(user.tenant, user.roles, clearance, tool.config_as(KnowledgeSearch).collections)
        with self._gateway.journal.database.read() as connection:  # a query may quote whatever its run has read
            run = find_run(connection, context.run_id)
        of_run = run.classification if run else "restricted"
        library = self._knowledge().library
        found = library.search(reader, query, of_run, tool.config_as(KnowledgeSearch).passages, context.cancelled)
        passages = [passage.model_dump(exclude={"document"}, exclude_none=True) for passage in found]
        return succeeded(tool, {"passages": passages} if passages else {"passages": [], "note": _NOTHING})


class _SearchAttempt:
    def __init__(self, search: Callable[[], Outcome], name: str, stop: threading.Event) -> None:
        self._search, self._name, self._stop = search, name, stop

    def start(self) -> asyncio.Future[Outcome]:
        return in_thread(self._run, self._name)

    def interrupt(self) -> None:
        self._stop.set()

    def cut_short(self, why: str) -> Outcome:
        return failed(why)

    def _run(self) -> Outcome:
        try:
            return self._search()
        except Stopped:
            return failed("The search had not finished.")
        except ModelError as error:
            return failed(str(error), retryable=error.failure == "unavailable")
        except PawlError as error:
            return failed(str(error), retryable=isinstance(error, Unavailable))
        except Exception as error:
            log.exception("a search failed", tool=self._name)
            return failed(f"The search failed with {type(error).__name__}. The server's log has more.")
