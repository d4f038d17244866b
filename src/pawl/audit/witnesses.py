"""Copies of checkpoints, kept where whoever can write the database cannot take them back."""

import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit, urlunsplit

import structlog

from pawl.audit.files import write_whole
from pawl.audit.statements import Checkpoint
from pawl.domain.errors import PawlError
from pawl.workspace.fields import NAME
from pawl.workspace.sections.auditing import is_url

log = structlog.get_logger()

TIMEOUT_SECONDS = 5.0

_FILE_NAME = re.compile(r"\d{16}-\d{8}T\d{12}Z-[0-9a-f]{8}\.json")
_ALREADY_THERE = 412


def file_name(checkpoint: Checkpoint) -> str:
    """Sorts by size. The size alone would not do: after a restore the log passes the same sizes again."""
    return f"{checkpoint.size:016}-{re.sub('[-:.]', '', checkpoint.time)}-{checkpoint.root[:8]}.json"


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.label = str(path)

    def keep(self, checkpoint: Checkpoint) -> None:
        path = self.path / checkpoint.tenant / file_name(checkpoint)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, [checkpoint.model_dump_json().encode(), b"\n"], replace=False, mode=0o444)

    def tenants(self) -> set[str]:
        return {path.name for path in _children(self.path) if NAME.fullmatch(path.name) and self.files(path.name)}

    def files(self, tenant: str) -> list[Path]:
        return [path for path in _children(self.path / tenant) if _FILE_NAME.fullmatch(path.name)]


class Address:
    def __init__(self, url: str) -> None:
        self._url = urlsplit(url)
        self.label = self._url.hostname or ""  # the rest may hold a credential

    def keep(self, checkpoint: Checkpoint) -> None:
        import httpx2  # slow to import, and most workspaces never need it here

        path = f"{self._url.path.rstrip('/')}/{checkpoint.tenant}/{file_name(checkpoint)}"
        headers = {"Content-Type": "application/json", "If-None-Match": "*"}
        url, body = urlunsplit(self._url._replace(path=path)), checkpoint.model_dump_json()
        try:
            with (
                httpx2.Client(trust_env=False, follow_redirects=False, timeout=TIMEOUT_SECONDS) as client,
                client.stream("PUT", url, content=body, headers=headers) as response,
            ):
                if not response.is_success and response.status_code != _ALREADY_THERE:
                    raise PawlError(f"it answered {response.status_code}")
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise PawlError(f"it could not be reached ({type(error).__name__})") from None


class Witnesses:
    """Remembers what each has been given, so that asking again costs nothing unless one had failed."""

    def __init__(self, root: Path, places: Iterable[str]) -> None:
        self._all = [Address(place) if is_url(place) else Folder(root / Path(place).expanduser()) for place in places]
        self._given: dict[tuple[Folder | Address, str], Checkpoint] = {}

    @property
    def folders(self) -> list[Folder]:
        return [witness for witness in self._all if isinstance(witness, Folder)]

    def publish(self, checkpoints: list[Checkpoint]) -> None:
        """A failure is logged, not raised. A later checkpoint covers all that a missed one did."""
        for witness in self._all:
            try:
                for checkpoint in checkpoints:
                    if self._given.get((witness, checkpoint.tenant)) != checkpoint:
                        witness.keep(checkpoint)
                        self._given[witness, checkpoint.tenant] = checkpoint
            except (OSError, PawlError) as error:
                log.warning("a witness did not take a checkpoint", witness=witness.label, error=str(error))

    def files(self, tenant: str) -> list[Path]:
        """The tenant's checkpoints in every folder, smallest first."""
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
        raise PawlError(
            f"The witness {folder} cannot be read: {error.strerror}. Check its permissions.", code="file_unreadable"
        ) from None
