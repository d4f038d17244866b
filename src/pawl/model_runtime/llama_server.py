"""The program that serves an embedded model with llama.cpp, on loopback.

It reads its settings as JSON from stdin, writes one line to stdout, `{"address": …}` or `{"error":
…}`, and then serves until it is killed or its parent is gone.
"""

import json
import os
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from pawl.domain.errors import PawlError
from pawl.model_runtime.weights import fetch, require_extra
from pawl.workspace.settings import Embedded

_PROMPT_CACHE_MIB = 1024
_LOG_ERRORS_ONLY = 1


def main() -> None:
    order = json.load(sys.stdin)
    watch = threading.Thread(target=_exit_after, args=(order["parent"],), daemon=True)
    watch.start()
    with os.fdopen(os.dup(1), "w") as report:
        os.dup2(2, 1)  # whatever a library prints must not pass for the report
        try:
            require_extra("xllamacpp")
            embedded = Embedded.model_validate(order["embedded"])
            server = _serve(fetch(embedded, Path(order["root"])), embedded, order["key"])
        except PawlError as error:
            print(json.dumps({"error": str(error)}), file=report)
            return
        print(json.dumps({"address": server.listening_address}), file=report)
    watch.join()


def _exit_after(parent: int) -> None:
    """Exit once the parent process is gone.

    Polls, as a pipe stays open in the parent's forks and a death signal follows one thread, not the
    process.
    """
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(0)


def _serve(weights: Path, embedded: Embedded, key: str) -> Any:
    with tempfile.TemporaryFile() as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
        import xllamacpp

        try:
            return xllamacpp.Server(_configure(xllamacpp.CommonParams(), weights, embedded, key))
        except RuntimeError as error:
            log.seek(0)
            complaints = [line for line in log.read().decode(errors="replace").splitlines() if "error" in line]
            cause = complaints[0][:300] if complaints else error
            remedy = "Check that it is a whole GGUF file, and that it fits in memory with this 'context'."
            raise PawlError(f"llama.cpp cannot load {weights} ({cause}). {remedy}") from None
        finally:
            with Path(os.devnull).open("w") as nowhere:  # later lines can quote prompts
                for descriptor in (1, 2):
                    os.dup2(nowhere.fileno(), descriptor)


def _configure(params: Any, weights: Path, embedded: Embedded, key: str) -> Any:
    params.model.path = str(weights)
    params.model_alias = {embedded.file or embedded.source}
    params.n_ctx = embedded.context
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [key]
    params.ui = False
    params.endpoint_slots = False
    params.offline = True
    params.cache_ram_mib = _PROMPT_CACHE_MIB
    params.verbosity = _LOG_ERRORS_ONLY
    if embedded.threads:
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = embedded.threads
    return params


if __name__ == "__main__":
    main()
