from datetime import date
from pathlib import Path
from textwrap import dedent

import pydantic
import pytest

from pawl.domain.tools import ToolContext
from pawl.workspace.functions import FunctionError, ToolFunction, load_function

CONTEXT = ToolContext(run_id="run_1", user="ann", tenant="acme", idempotency_key="key-1")
IMPORTS = """\
from __future__ import annotations
import threading
from datetime import date
from typing import Annotated, Literal
from pydantic import BaseModel, Field
from pawl.domain.tools import ToolContext
"""


def load(root: Path, source: str, name: str = "tool") -> ToolFunction:
    (root / "code.py").write_text(IMPORTS + dedent(source))
    return load_function(root, f"code.py:{name}")


def test_the_signature_becomes_the_schema(tmp_path):
    function = load(
        tmp_path,
        '''
        def tool(
            region: Annotated[Literal["north", "south"], Field(description="Where.")],
            context: ToolContext,
            limit: int = Field(10, ge=1),
            *,
            exact: bool = False,
        ):
            """Look up sales."""
        ''',
    )
    assert function.description == "Look up sales."
    assert function.parameters == {
        "type": "object",
        "properties": {
            "region": {"type": "string", "enum": ["north", "south"], "description": "Where."},
            "limit": {"type": "integer", "minimum": 1, "default": 10},
            "exact": {"type": "boolean", "default": False},
        },
        "required": ["region"],
    }
    keywords = function.keywords({"region": "north"}, CONTEXT)
    assert keywords == {"region": "north", "limit": 10, "exact": False, "context": CONTEXT}


def test_arguments_become_the_annotated_types(tmp_path):
    source = """
        class Line(BaseModel, strict=True):
            due: date
        def tool(lines: list[Line], context: ToolContext | None = None): ...
        """
    function = load(tmp_path, source)
    keywords = function.keywords({"lines": [{"due": "2026-11-01"}]}, CONTEXT)
    assert keywords["lines"][0].due == date(2026, 11, 1)
    assert keywords["context"] is CONTEXT
    with pytest.raises(pydantic.ValidationError):
        function.keywords({"lines": [{"due": "soon"}]}, CONTEXT)


def test_a_parameter_may_have_any_name(tmp_path):
    arguments = {"json": 1, "model_config": 2, "_private": 3, "p0": 4}
    function = load(tmp_path, "def tool(json: int, model_config: int, _private: int, p0: int): ...")
    assert function.keywords(arguments, CONTEXT) == arguments


def test_tools_in_one_file_share_its_state_until_it_changes(tmp_path):
    source = "seen = []\ndef add(): seen.append(1)\ndef count(): return len(seen)\n"
    load(tmp_path, source, "add").call()
    before, after = load(tmp_path, source, "count"), load(tmp_path, source + "# edited", "count")
    assert (before.call(), after.call()) == (1, 0)
    assert before.source_digest != after.source_digest


def test_the_digest_covers_the_file_that_defines_a_reexported_function(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "billing_core.py").write_text("def refund(amount: int): ...")
    reexported = load(tmp_path, "from billing_core import refund", "refund")
    assert reexported.source_digest == load_function(tmp_path, "billing_core:refund").source_digest


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def tools(): ...", "Did you mean 'tools'"),
        ("tool = 3", "has no function 'tool'"),
        ("class tool: ...", "has no function 'tool'"),
        ("def tool(amount): ...", "'amount' has no type"),
        ("def tool(*amounts: int): ...", "cannot be passed by name"),
        ("def tool(): yield 1", "is a generator"),
        ("def tool(amount: Money): ...", "'Money' is not defined"),
        ("def tool(amount: threading.Money): ...", "no JSON Schema"),
        ("def tool(done: threading.Event): ...", "no JSON Schema"),
        ("def tool(:", "failed with SyntaxError"),
        ("raise SystemExit(1)", "failed with SystemExit"),
        ("open('no-such-prices.csv')", "failed with FileNotFoundError"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_explained(tmp_path, source, message):
    with pytest.raises(FunctionError, match=message):
        load(tmp_path, source)


@pytest.mark.parametrize(
    ("reference", "message"),
    [("code.py", "names no function"), ("gone.py:tool", "no file gone.py"), ("no_such_module:tool", "ModuleNotFound")],
)
def test_a_bad_reference_is_explained(tmp_path, reference, message):
    with pytest.raises(FunctionError, match=message):
        load_function(tmp_path, reference)
