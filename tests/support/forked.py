"""What runs in a forked `pawl` process. The process that it is forked from has made the slow imports."""

import os
import sys

from tests.support import preloaded  # imported here too, because a fork server ignores a preload that fails

PRELOADED = [__name__, preloaded.__name__]


def run(arguments, folder, environment, streams):
    from pawl.cli.main import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY), number)
    sys.stdin, sys.argv = os.fdopen(0), ["pawl", *arguments]
    main()
