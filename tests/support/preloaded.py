"""The slow imports of a `pawl` process, made once in the process from which the tests fork those."""

import importlib

from pawl import registry

for name in (
    "pawl.cli.main",
    "pawl.features.runs.timeline_text",
    "pawl.gateway.masking.detection.detector",
    "pawl.model_runtime.runtime",
    "pawl.runtime.driver",
    "pawl.runtime.serving",
    "psycopg",
    "pytest",
    "sqlalchemy.dialects.postgresql.psycopg",
    "sqlalchemy.dialects.sqlite",
):
    importlib.import_module(name)
for kind in ("settings", "events", "tables", "lifespans", "startup", "run_observers", "repeat_checks"):
    registry.parts(kind)
registry.jobs("local_runner")
for kind in registry.listed_tool_kinds():
    importlib.import_module(kind.backend.partition(":")[0])
