"""Witnesses: folders and URLs that keep the log's signed tree heads out of reach of the database's writers."""

import re
from base64 import b64encode
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit, urlunsplit

import structlog

from pawl.audit.statements import Checkpoint
from pawl.domain.errors import PawlError
from pawl.net.tls import Tls
from pawl.storage.files import write_atomically
from pawl.workspace.fields import NAME, is_url
from pawl.workspace.sections.network import Network

log = structlog.get_logger()

TIMEOUT_SECONDS = 5.0

_FILE_NAME = re.compile(r"\d{16}-\d{8}T\d{12}Z-[0-9a-f]{8}\.json")
_ALREADY_THERE = 412


def file_name(checkpoint: Checkpoint) -> str:
    """Return the file name for a copy of a signed tree head.

    Names sort by log size, and stay unique even if the log reaches the same size again after a restore.
    """
    return f"{checkpoint.size:016}-{re.sub('[-:.]', '', checkpoint.time)}-{checkpoint.root[:8]}.json"


class FolderWitness:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.label = str(path)

    def store(self, checkpoint: Checkpoint) -> None:
        path = self.path / checkpoint.tenant / file_name(checkpoint)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, [checkpoint.model_dump_json().encode(), b"\n"], replace=False, mode=0o444)

    def tenants(self) -> set[str]:
        return {path.name for path in _children(self.path) if NAME.fullmatch(path.name) and self.files(path.name)}

    def files(self, tenant: str) -> list[Path]:
        return [path for path in _children(self.path / tenant) if _FILE_NAME.fullmatch(path.name)]


class HttpWitness:
    def __init__(self, url: str) -> None:
        self._url = urlsplit(url)
        self.label = self._url.hostname or ""  # the rest may hold a credential

    def store(self, checkpoint: Checkpoint) -> None:
        import httpx2  # slow to import, and most workspaces never need it here

        from pawl.net.sender import HttpSender, NoAnswer

        def build_request() -> httpx2.Request:
            path = f"{self._url.path.rstrip('/')}/{checkpoint.tenant}/{file_name(checkpoint)}"
            url = httpx2.URL(urlunsplit(self._url._replace(path=path)))
            headers = {"Content-Type": "application/json", "If-None-Match": "*"}
            if url.userinfo:
                headers["Authorization"] = "Basic " + b64encode(f"{url.username}:{url.password}".encode()).decode()
            return httpx2.Request("PUT", url, headers=headers, content=checkpoint.model_dump_json())

        try:
            answer = HttpSender.configured(Tls(Path()), Network(), TIMEOUT_SECONDS).send_blocking(build_request)
        except NoAnswer as failure:
            raise PawlError(f"it could not be reached ({type(failure.error).__name__})") from None
        if not answer.is_success and answer.status != _ALREADY_THERE:
            raise PawlError(f"it answered {answer.status}")


class Witnesses:
    """The folders and URLs that keep copies of signed tree heads, with the last one sent to each."""

    def __init__(self, root: Path, places: Iterable[str]) -> None:
        self._all = [
            HttpWitness(place) if is_url(place) else FolderWitness(root / Path(place).expanduser()) for place in places
        ]
        self._given: dict[tuple[FolderWitness | HttpWitness, str], Checkpoint] = {}

    @property
    def folders(self) -> list[FolderWitness]:
        return [witness for witness in self._all if isinstance(witness, FolderWitness)]

    def publish(self, checkpoints: list[Checkpoint]) -> None:
        """Send each folder or URL the tree heads it lacks. A failure is only logged, as a later head covers them."""
        for witness in self._all:
            try:
                for checkpoint in checkpoints:
                    if self._given.get((witness, checkpoint.tenant)) != checkpoint:
                        witness.store(checkpoint)
                        self._given[witness, checkpoint.tenant] = checkpoint
            except (OSError, PawlError) as error:
                log.warning("a witness did not take a checkpoint", witness=witness.label, error=str(error))

    def files(self, tenant: str) -> list[Path]:
        """List a tenant's signed tree head files in every folder, by ascending log size."""
        return sorted((path for folder in self.folders for path in folder.files(tenant)), key=lambda path: path.name)


def newest_first(files: Iterable[Path]) -> list[Path]:
    def signed(path: Path) -> tuple[str, str]:
        size, time, _ = path.name.split("-")
        return time, size

    return sorted(files, key=signed, reverse=True)


def _children(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        message = f"The witness {folder} cannot be read: {error.strerror}. Check its permissions."
        raise PawlError(message, code="file_unreadable") from None
