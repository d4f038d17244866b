"""From the folder that a sandbox left to artifacts. Nothing runs there any more, so nothing changes meanwhile."""

import mimetypes
import os
import re
import stat
from collections.abc import Container

from pawl.domain.tools import MAX_ARTIFACT_BYTES, MAX_ARTIFACTS, Artifact

_UNSAFE = re.compile(r"^-|[^\w.-]")
_MAX_NAME_CHARS = 80
_MAX_NAMED = 10


def collect(folder: int, inputs: Container[str], *, unmasked: bool) -> tuple[list[Artifact], list[str]]:
    """The artifacts, and what to say of the files that are left out. Hidden files are the code's own business."""
    kept: dict[str, Artifact] = {}
    left_out = []
    os.fchmod(folder, 0o700)
    for written in sorted(name for name in os.listdir(folder) if not name.startswith(".") and name not in inputs):
        name = _UNSAFE.sub("_", written[-_MAX_NAME_CHARS:].lstrip("."))
        status = os.stat(written, dir_fd=folder, follow_symlinks=False)
        if not stat.S_ISREG(status.st_mode):
            left_out.append(f"{name}: only plain files in the current folder are kept")
        elif not name or name in kept:
            left_out.append(f"{name}: give it a name of letters, digits, '_', '-' and '.'")
        elif len(kept) == MAX_ARTIFACTS:
            left_out.append(f"{name}: only {MAX_ARTIFACTS} files are kept")
        elif status.st_size + sum(artifact.size for artifact in kept.values()) > MAX_ARTIFACT_BYTES:
            left_out.append(f"{name}: only {MAX_ARTIFACT_BYTES // 2**20} MiB are kept in all")
        else:
            kept[name] = Artifact.of(name, _media_type(name), _read(folder, written, status), unmasked=unmasked)
    if len(left_out) > _MAX_NAMED:
        left_out[_MAX_NAMED:] = [f"and {len(left_out) - _MAX_NAMED} more"]
    return list(kept.values()), left_out


def _read(folder: int, name: str, status: os.stat_result) -> bytes:
    os.chmod(name, 0o600, dir_fd=folder)
    with os.fdopen(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
        return file.read(status.st_size)


def _media_type(name: str) -> str:
    media_type, compression = mimetypes.guess_type(name)
    return media_type if media_type and not compression else "application/octet-stream"
