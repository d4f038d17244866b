"""Logs go to standard error: JSON lines for a collector, columns for a person."""

import logging
import re
import sys
from collections.abc import Callable

import structlog

from pawl.gateway.masking.known_values import KnownValueIndex, values_of_this_run

_IDS = {"run": re.compile(r"run_[0-9a-f]{25}(\.[0-9]+)*"), "trace": re.compile(r"[0-9a-f]{32}")}
"""Log fields that are never redacted. An id may happen to look like a card number, and must stay searchable."""


def configure_logs(level: str, redact: Callable[[str], str] = str) -> None:
    """Send all logs to standard error, with personal data removed by `redact`.

    Pawl itself logs no content, but exceptions and third-party code may quote some.
    """

    def redacted(_logger: object, _method: str, entry: structlog.typing.EventDict) -> structlog.typing.EventDict:
        plain = {name: value if isinstance(value, int | float | None) else str(value) for name, value in entry.items()}
        texts = {name: redact(str(value)) for name, value in plain.items() if _is_text(name, value)}
        if values := values_of_this_run.get():  # a tool may log a name that no detector would know on its own
            echoes = KnownValueIndex.of(values)
            texts |= {name: echoes.redact(text) for name, text in texts.items() if name not in ("level", "timestamp")}
        return plain | texts

    stamps: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,  # the run on whose behalf the line is written, and its trace
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("iso"),
    ]
    structlog.configure(
        processors=[*stamps, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    # Plain tracebacks: the pretty ones print local variables, which hold keys and customers' data.
    renderers: list[structlog.typing.Processor] = [
        structlog.processors.format_exc_info,
        redacted,
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer(),
    ]
    handler = logging.StreamHandler()
    # SQLAlchemy adds this, with a traceback, when a connection is lost during a long read. The loss itself is logged.
    handler.addFilter(lambda record: record.msg != "Error closing cursor")
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=stamps,
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *renderers],
        )
    )
    # Libraries stay at WARNING, because HTTP clients log whole URLs below that.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("pawl").setLevel(level)


def _is_text(name: str, value: object) -> bool:
    return isinstance(value, str) and not (name in _IDS and _IDS[name].fullmatch(value))
