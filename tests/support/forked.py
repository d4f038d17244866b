"""What runs in a forked `pawl` process. The process that it is forked from has made the slow imports."""

import os
import sys

PRELOADED = [
    __name__,
    *(f"pawl.{module}" for module in ("cli.main", "cli.timeline", "operations.runs", "operations.serving")),
    *(f"pawl.{module}" for module in ("kernel.driver", "model_runtime.runtime", "tools.toolbox")),
    *(f"sqlalchemy.dialects.{name}" for name in ("postgresql.psycopg", "sqlite")),
    "psycopg",
    "pytest",
]


def run(arguments, folder, environment, streams):
    from pawl.cli.main import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY), number)
    sys.stdin, sys.argv = os.fdopen(0), ["pawl", *arguments]
    main()
