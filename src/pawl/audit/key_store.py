"""Where a key is stored: in Pawl's own file, a mounted file, or a key server with Vault's transit API."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pawl.domain.errors import Conflict, InvalidRequest, PawlError
from pawl.domain.text import decode
from pawl.storage.files import write_atomically


class Transit(Protocol):
    """A key server with HashiCorp Vault's transit API, which signs and decrypts without releasing its keys.

    Each method blocks, and raises `Unavailable` if the server fails.
    """

    def public_keys(self, name: str) -> dict[int, str]:
        """Return an Ed25519 key's public keys in hexadecimal, by version."""

    def sign(self, name: str, version: int, message: bytes) -> bytes: ...

    def add_version(self, name: str) -> None: ...

    def wrap(self, name: str, content: bytes) -> str: ...

    def unwrap(self, name: str, wrapped: str) -> bytes: ...


class KeyNotMoved(Conflict):
    """The error for a key that is still in a file, though the settings say that it is on a key server."""

    code = "key_not_moved"

    def __init__(self, what: str, path: Path, transit_key: str) -> None:
        super().__init__(
            f"{what} is still in the clear in {path}, though pawl.yaml puts it behind the transit key "
            f"'{transit_key}'. Run `pawl key-stores move`."
        )


@dataclass(frozen=True)
class KeyStore:
    """Where one cryptographic key is kept: Pawl's own file, a mounted file or a key server."""

    home: Path
    """The key's default file, in .pawl/keys/."""
    mounted: Path | None = None
    """A read-only key file that is used in place of the default one."""
    transit_key: str | None = None
    transit: Transit | None = None

    @property
    def path(self) -> Path:
        return self.mounted or self.home

    @property
    def remedy(self) -> str:
        """What to tell an operator whose key file is missing or damaged."""
        if self.mounted:
            return "Mount it. `pawl key-stores move --output FOLDER` writes the file for a first mounting."
        return "Put it back from a backup."

    def server(self) -> Transit:
        if self.transit is None:
            raise PawlError(f"{self.path} needs a transit server. Put keys.transit back in pawl.yaml.")
        return self.transit

    def read(self) -> str:
        """Read the key file. Raise `FileNotFoundError`, or `ValueError` if it is not text."""
        try:
            return decode(self.path.read_bytes())
        except FileNotFoundError:
            raise
        except OSError as error:
            message = f"{self.path} cannot be read: {error.strerror}. Let Pawl's user read it."
            raise PawlError(message, code="key_file_unusable") from None

    def write(self, content: str, *, replace: bool = True) -> None:
        if self.mounted:  # above all, no new key stands in for one that should be there
            raise PawlError(f"The key file {self.mounted} is missing. {self.remedy}", code="key_file_unusable")
        self.home.parent.mkdir(mode=0o700, exist_ok=True)
        write_atomically(self.home, [content.encode()], replace=replace)

    def check_output(self, output: Path | None) -> None:
        """Check a key command's --output: a mounted key needs a path that is unused, and other keys take none."""
        if self.mounted and not output:
            message = f"Pawl never writes to {self.mounted}. Run the command with --output, and mount that."
            raise InvalidRequest(message, code="conflicting_options")
        if output and not self.mounted:
            message = f"The key is not in a mounted file, but in {self.home}. Leave out --output."
            raise InvalidRequest(message, code="conflicting_options")
        if output and output.exists():
            message = f"{output} already exists. Choose a new name: a key never replaces another."
            raise Conflict(message, code="file_exists")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the key's file lock, so that no other process that takes it sees a key rotation half done."""
        from filelock import FileLock

        self.home.parent.mkdir(mode=0o700, exist_ok=True)
        with FileLock(self.home.with_suffix(".lock"), mode=0o600):
            yield


def write_key_file(output: Path, content: str) -> None:
    """Write a key file to `output`, for an operator to mount into Pawl's servers."""
    try:
        output.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(output, [content.encode()], replace=False)
    except OSError as error:
        message = f"{output} cannot be written: {error.strerror}. Give another --output."
        raise InvalidRequest(message, code="file_unwritable") from None
