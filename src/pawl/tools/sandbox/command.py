"""Builds the bubblewrap command and the seccomp filter that confine a sandbox.

Limits on memory and processor time bind one process, and count only its address space. So the
filter allows no second process, and no memory that can be held without being mapped.
"""

import ctypes
import errno
import json
import mmap
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pawl.tools.attempt import CannotSend
from pawl.tools.sandbox.config import Sandbox

FOLDER = "/sandbox"
MIB = 2**20

_NOBODY = "65534"
_SYSTEM = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"),
    *("/usr/share/fonts", "/usr/share/zoneinfo"),
)
_ENVIRONMENT = {
    "HOME": f"{FOLDER}/.tmp",
    "TMPDIR": f"{FOLDER}/.tmp",
    "LANG": "C.UTF-8",
    "MPLBACKEND": "Agg",
    # Left alone, these reserve address space for each of the host's cores.
    "MALLOC_ARENA_MAX": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
# Not sys.path, to which an editable install adds a project's whole folder, nor all of a prefix, which may be a home.
_ASK_FOR_PATHS = """
import json, os, site, sys, sysconfig
libraries = [os.path.join(sys.base_prefix, name) for name in ("lib", "lib64")]
own = [sysconfig.get_path("stdlib"), *site.getsitepackages(), os.path.join(sys.prefix, "pyvenv.cfg")]
print(json.dumps([sys.executable, libraries + own]))
"""

_REFUSED = {
    "processes": "fork vfork",
    "unmapped memory": "memfd_create memfd_secret shmget msgget semget mq_open",
    "networks, some of which no namespace divides": "socket",
    "bubblewrap's own process, which has no limits": "ptrace process_vm_readv process_vm_writev pidfd_getfd",
    "parts of the kernel that a calculation does not need": """
        add_key bpf fanotify_init inotify_init inotify_init1 io_setup io_uring_setup keyctl mount perf_event_open
        request_key setns syslog unshare userfaultfd vmsplice
    """,
}
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_MASKED_EQUAL = 7
_CLONE_THREAD = 0x10000
_SET_PARENT_DEATH_SIGNAL = 1


class Interpreter(NamedTuple):
    executable: Path
    libraries: tuple[Path, ...]


def command(root: Path, sandbox: Sandbox, inputs: Mapping[str, int], call_filter: int) -> list[str]:
    """Return the command line that starts Python in a sandbox.

    `call_filter` and the values of `inputs` are file descriptors. This blocks, and raises `CannotSend`.
    """
    bwrap = _program("bwrap", "bubblewrap")
    python = _interpreter(root / sandbox.python if sandbox.python else Path(sys.executable))
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (never raises)
    view = _view(python, hidden=(root, root / ".pawl", home))
    return [
        *(_as_nobody(bwrap, view) if os.getuid() == 0 else ()),
        *(bwrap, "--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
        *("--uid", _NOBODY, "--gid", _NOBODY, "--hostname", "sandbox", "--new-session", "--die-with-parent"),
        *("--seccomp", str(call_filter), "--clearenv"),
        *(word for name, value in _ENVIRONMENT.items() for word in ("--setenv", name, value)),
        *view,
        *(word for device in ("/dev/null", "/dev/urandom") for word in ("--dev-bind", device, device)),
        *("--proc", "/proc", "--remount-ro", "/proc"),
        *("--size", str(sandbox.disk_mib * MIB), "--tmpfs", FOLDER, "--chdir", FOLDER),
        *(word for name, file in inputs.items() for word in ("--ro-bind-data", str(file), f"{FOLDER}/{name}")),
        *("--remount-ro", "/", "--", str(python.executable)),
    ]


def _as_nobody(bwrap: str, view: list[str]) -> list[str]:
    """Return the command prefix that drops root's privileges.

    The limit on threads does not apply to root, even in a namespace, so the process first becomes the user `nobody`.

    That happens in an outer sandbox, in which `nobody` can reach an interpreter under /root. Linux lets the inner
    sandbox mount /proc only if a complete /proc is visible.
    """
    setpriv = _program("setpriv", "util-linux")
    return [
        *(bwrap, "--unshare-pid", "--die-with-parent", *view),
        *(
            word
            for program in (bwrap, setpriv)
            for word in (*_parent_dir(Path(program)), "--ro-bind", program, program)
        ),
        *("--dir", "/tmp", "--dev", "/dev", "--proc", "/proc", "--bind", "/proc", "/.proc"),
        *("--", setpriv, "--reuid", _NOBODY, "--regid", _NOBODY, "--clear-groups"),
    ]


def _view(python: Interpreter, hidden: tuple[Path, ...]) -> list[str]:
    """Return bubblewrap options that mount Python and system libraries read-only, with `hidden` folders left empty."""
    binary = python.executable.resolve()
    wanted = (*map(Path, _SYSTEM), *python.libraries, *(path.resolve() for path in python.libraries), binary)
    shown = {path for path in wanted if path.exists()}
    covered = {
        path / secret.relative_to(path.resolve())
        for path in shown
        for secret in (folder.resolve() for folder in hidden if os.path.isdir(folder))  # noqa: PTH112 (never raises)
        if secret.is_relative_to(path.resolve())
    }
    words: list[str] = []
    last: list[str] = []
    for path in sorted(shown | covered):  # parents first
        around = max((parent for parent in path.parents if parent in shown | covered), default=None)
        in_sight = around is not None and around not in covered
        if path in covered and in_sight:
            words += ["--tmpfs", str(path)]
            last += ["--remount-ro", str(path)]
        elif path not in covered and not in_sight:
            words += [*_parent_dir(path), "--ro-bind", str(path), str(path)]
    if python.executable != binary and shown.isdisjoint(python.executable.parents):
        words += [*_parent_dir(python.executable), "--symlink", str(binary), str(python.executable)]
    return words + last


def _parent_dir(path: Path) -> tuple[str, str]:
    """Return the option that creates a path's parent folder. Folders that bubblewrap creates implicitly are private."""
    return "--dir", str(path.parent)


@cache
def _interpreter(python: Path) -> Interpreter:
    try:
        asked = subprocess.run(
            [python, "-I", "-c", _ASK_FOR_PATHS], env={}, input=b"", capture_output=True, check=True, timeout=20
        )
        executable, libraries = json.loads(asked.stdout)
    except (OSError, ValueError, subprocess.SubprocessError):
        raise CannotSend(f"{python} does not run as Python. Give sandbox.python an interpreter's path.") from None
    return Interpreter(Path(executable), tuple(map(Path, libraries)))


def _program(name: str, package: str) -> str:
    if found := shutil.which(name):
        return found
    raise CannotSend(f"{name} is not on the PATH. Install it, as with `apt-get install {package}`. It needs Linux.")


class _Argument(ctypes.Structure):
    _fields_ = (
        ("index", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


@cache
def compiled_filter() -> bytes:
    """Compile the seccomp filter. A system call of another architecture kills the thread. Raises `CannotSend`."""
    try:
        seccomp = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        raise CannotSend("libseccomp is missing. Install it, as with `apt-get install libseccomp2`.") from None
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(_ALLOW))

    def refuse(name: str, *when: _Argument, code: int = errno.EPERM) -> None:
        number = seccomp.seccomp_syscall_resolve_name(name.encode())
        if seccomp.seccomp_rule_add_array(rules, _FAIL | code, number, len(when), (_Argument * len(when))(*when)):
            raise CannotSend(f"libseccomp cannot refuse {name}. Install version 2.5.2 or later.")

    try:
        for name in " ".join(_REFUSED.values()).split():
            refuse(name)
        refuse("clone3", code=errno.ENOSYS)  # its flags are out of a filter's sight, and libc falls back on clone
        refuse("clone", _Argument(0, _MASKED_EQUAL, _CLONE_THREAD, 0))
        shared = mmap.MAP_SHARED | mmap.MAP_ANONYMOUS
        refuse("mmap", _Argument(3, _MASKED_EQUAL, shared, shared))
        refuse("prctl", _Argument(0, _MASKED_EQUAL, 0xFFFFFFFF, _SET_PARENT_DEATH_SIGNAL))
        with os.fdopen(os.memfd_create("filter"), "rb") as file:
            if seccomp.seccomp_export_bpf(rules, file.fileno()):
                raise CannotSend("libseccomp could not compile the filter. Install version 2.5.2 or later.")
            file.seek(0)
            return file.read()
    finally:
        seccomp.seccomp_release(rules)
