"""`System`, which holds the parts of an open workspace. Stopping a run needs only its database."""

import os
import threading
from collections.abc import Callable
from datetime import datetime
from functools import cached_property, partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pawl.audit.journal import Journal
from pawl.domain.errors import PawlError
from pawl.domain.values import utc_now
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.access import Access
from pawl.gateway.identity.authentication import Identities
from pawl.gateway.identity.directory import UserDirectory
from pawl.gateway.masking.scanner import Scanner
from pawl.gateway.masking.vault_keys import vault_key_file
from pawl.gateway.quotas import Quotas
from pawl.kernel.loop import Kernel
from pawl.registry import parts
from pawl.runtime.cluster.queue import schedule_run
from pawl.runtime.lease import is_taken
from pawl.runtime.loaded_workspace import LoadedWorkspace
from pawl.runtime.recorder import Recorder
from pawl.storage.database import Postgres
from pawl.storage.schema import open_database
from pawl.workspace.loader import load_settings
from pawl.workspace.model import Workspace

if TYPE_CHECKING:
    from pawl.net.issuer import Issuer


T = TypeVar("T")


class System:
    """The parts of one open workspace: its settings, database, journal, gateway and loaded definitions."""

    def __init__(self, root: Path, clock: Callable[[], datetime] = utc_now, *, as_written: bool = False) -> None:
        """Open the workspace in the folder `root`: its settings, database and gateway.

        `as_written` loads the files on disk even if a second person has yet to accept them, for work that calls no
        tool.
        """
        self.root = Path(os.path.abspath(root))  # noqa: PTH100 (`resolve` would follow links)
        """The workspace's folder. Symbolic links are not resolved, so repointing one is seen as a change."""
        self.settings = load_settings(self.root)
        self.state = state_folder(self.root).resolve()
        url = self.settings.database
        is_served = partial(is_taken, self.state)
        self.database = open_database(url.get_secret_value() if url else None, self.state / "pawl.db", is_served)
        self.journal = Journal(self.database, clock)
        broken = self.settings.broken  # runs can be stopped, and keys revoked, whichever section is broken
        self.access = Access(broken.get("roles") or self.settings.roles)
        oidc = None if "oidc" in broken else self.settings.oidc  # without it, every token is refused
        identities = Identities(self.journal, self.access, oidc, self.root)
        scanner = Scanner(lambda: self.settings.masking, self.root)
        quotas = Quotas(broken.get("quotas") or self.settings.quotas, clock)
        key_file = vault_key_file(self.root, self.state)
        directory = UserDirectory(self.root, self.settings)
        self.gateway = Gateway(self.journal, identities, self.access, quotas, scanner, key_file, directory)
        observers = [observer for build in parts("run_observers") if (observer := build(self.settings))]
        self.recorder = Recorder(self.gateway, observers)
        self.recorder.on_saved = schedule_run if isinstance(self.database, Postgres) else None
        self.loaded = LoadedWorkspace(self.root, self.state, self.settings, self.gateway, as_written=as_written)
        self.services: dict[object, Any] = {}
        """The objects that `@shared_service` functions have built for this system, so that each is built only once."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    @property
    def workspace(self) -> Workspace:
        """The loaded agents, tools and policy. Raises `WorkspaceError` if a file is invalid."""
        return self.loaded.workspace

    @property
    def kernel(self) -> Kernel:
        return self.loaded.kernel

    @cached_property
    def issuer(self) -> "Issuer":
        from pawl.net.issuer import Issuer

        return Issuer(lambda: self.settings.issuer, self.root, self.state, self.journal.clock)


def shared_service(build: Callable[[System], T]) -> Callable[[System], T]:
    """Decorate a function so that it builds its result once for each `System`, when it is first called.

    A feature uses this for an object that is costly to have twice. If `build` raises, the next call tries again.
    """
    building = threading.Lock()

    @wraps(build)
    def get(system: System) -> T:
        with building:
            if build not in system.services:
                system.services[build] = build(system)
            service: T = system.services[build]
            return service

    return get


def state_folder(root: Path) -> Path:
    state = root / ".pawl"
    try:
        if not state.is_dir():
            state.mkdir(mode=0o700, exist_ok=True)
            (state / ".gitignore").write_text("*\n")
    except OSError as error:
        raise PawlError(f"{state} cannot be made: {error.strerror}. Run Pawl as a user who may write there.") from None
    return state
