"""The system calls that a sandbox may not make, compiled by libseccomp.

Limits on memory and processor time bind one process, and count only its address space. So there is no second
process, and no memory that can be held without being mapped.
"""

import ctypes
import errno
import mmap
import os
from functools import cache

from pawl.tools.attempt import CannotSend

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


class _Argument(ctypes.Structure):
    _fields_ = (
        ("index", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


@cache
def compiled_filter() -> bytes:
    """A call made as for another architecture kills the thread. Raises `CannotSend`."""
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
