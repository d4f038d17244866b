"""Running a network on ONNX Runtime, one request at a time."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

_FATAL_ONLY = 4


class Network:
    """Requests are served in the order of their arrival, so a long text takes turns with the short ones behind it."""

    def __init__(self, path: Path, threads: int) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read at import
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _FATAL_ONLY
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the server needs those cores too
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self._queue = ThreadPoolExecutor(1, "pawl-name-model")

    def run(self, **inputs: Any) -> Any:
        [output] = self._queue.submit(self._session.run, None, inputs).result()
        return output
