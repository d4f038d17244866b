"""The first code to run inside a sandbox. It is passed as text, to any Python from 3.9 on, and cannot import Pawl."""

import ast
import json
import linecache
import os
import resource
import socket
import sys
import traceback
import types
from typing import cast

NAME = "code.py"


def confine(limits: dict[str, list[int]], channel: int) -> None:
    """Set the sandbox's resource limits, and send Pawl a descriptor of its folder, to collect files after it exits."""
    for name, (soft, hard) in limits.items():
        resource.setrlimit(getattr(resource, name), (soft, hard))
    os.nice(5)
    os.mkdir(os.environ["TMPDIR"])  # noqa: PTH102 (pathlib is slow to import)
    folder = os.open(".", os.O_RDONLY)
    with socket.socket(fileno=channel) as pawl:
        socket.send_fds(pawl, [b"."], [folder])
        if not pawl.recv(1):  # Pawl died, or gave up, before the sandbox was set to die with it
            sys.exit(1)
    os.close(folder)


def run(code: str) -> None:
    """Execute the code and, as a notebook does, print the value of a final expression."""
    linecache.cache[NAME] = (len(code), None, code.splitlines(keepends=True), NAME)
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.argv = [NAME]
    try:
        tree = cast(ast.Module, compile(code, NAME, "exec", ast.PyCF_ONLY_AST))  # ast.parse would show in a traceback
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, NAME, "exec"), vars(module))
        if isinstance(last, ast.Expr):
            sys.displayhook(eval(compile(ast.Expression(last.value), NAME, "eval"), vars(module)))
    except Exception as error:
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        sys.exit(1)


if __name__ == "__main__":
    job = json.load(sys.stdin)
    confine(job["limits"], job["channel"])
    run(job["code"])
