import asyncio
from pathlib import Path

import pytest

from pawl.domain.models import Prompt, ToolSpec, UserMessage
from pawl.domain.schemas import Schema
from pawl.model_runtime.runtime import ModelRuntime
from pawl.workspace.settings import Model
from tests.model_runtime.asking import Asker, step
from tests.support.real_model import real_model

pytestmark = [pytest.mark.real_model, pytest.mark.xdist_group("real_model")]

SALES = ToolSpec(
    name="get_sales",
    description="Get a region's sales for a month.",
    parameters={
        "type": "object",
        "properties": {"region": {"$ref": "#/$defs/Region"}, "month": {"type": "string", "pattern": r"^\d{4}-\d{2}$"}},
        "required": ["region", "month"],
        "$defs": {"Region": {"enum": ["north", "south", "east"]}},
    },
)
STORY = Prompt("You are a novelist.", (UserMessage("Write a very long story."),))


def task(text, **more):
    return Prompt("Be brief.", (UserMessage(text),), **more)


@pytest.fixture(scope="module")
def model():
    variants = {
        "default": {"max_output_tokens": 64},
        "terse": {"max_output_tokens": 4},
        "endless": {"max_output_tokens": 3900, "calling": "native", "extra_body": {"ignore_eos": True}},
    }
    runtime = ModelRuntime({name: Model(**real_model() | more) for name, more in variants.items()}, Path())
    with asyncio.Runner() as runner:
        runner.run(runtime.start())
        yield Asker(runtime, runner)
        runner.run(runtime.close())


def test_auto_sees_that_this_model_ignores_tools(model):
    probe = model.run(model.runtime.probe("default"))
    assert (probe.calling, probe.context) == ("json", 4096)
    assert "SmolLM2" in probe.served_by


def test_a_constrained_call(model):
    example = (
        UserMessage("Get the east sales for 2025-03."),
        step("get_sales", {"region": "east", "month": "2025-03"}, "9"),
    )
    turn = model.ask(task("Get the north sales for 2026-11.", offers=(SALES,), examples=example))
    assert [(call.tool, call.arguments) for call in turn.calls] == [
        ("get_sales", {"region": "north", "month": "2026-11"})
    ]
    assert 0 < turn.output_tokens < turn.input_tokens


def test_a_constrained_answer(model):
    schema = {"type": "object", "properties": {"city": {"enum": ["Rome", "Paris"]}}, "required": ["city"]}
    assert not Schema(schema).problems(model.ask(task("Name the capital of France.", answer_schema=schema)).answer)


def test_the_server_compiles_the_grammar_for_awkward_schemas(model):
    members = {
        "tags": {"type": "array", "items": {"type": "string"}, "uniqueItems": True, "maxItems": 100_000},
        "code": {"type": "string", "pattern": r"\w+\s\p{L}", "maxLength": 100_000},
        "day": {"type": "string", "format": "date", "minLength": 1},
        "mail": {"type": ["string", "null"], "format": "idn-email"},
        "price": {"type": "number", "multipleOf": 0.01, "minimum": 0.5, "description": "In euros."},
        "labels": {"type": "object", "additionalProperties": {"type": "integer"}, "minProperties": 1},
        "parent": {"oneOf": [{"$ref": "#"}, {"type": "null"}]},
        "anything": True,
    }
    offers = (
        ToolSpec(name="awkward", description="", parameters={"type": "object", "properties": members}),
        ToolSpec(name="bare", description="", parameters={}),
    )
    turn = model.run(model.runtime.complete("terse", task("Go.", offers=offers)))
    assert turn.raw.startswith("{")


def test_overflow(model):
    assert model.fails(task("one two three " * 2000)).failure == "overflow"


def test_a_cut_off_reply_is_a_fault(model):
    turn = model.run(model.runtime.complete("terse", task("Get the north sales for 2026-11.", offers=(SALES,))))
    assert "cut off" in turn.fault


def test_the_server_answers_again_after_a_cancelled_generation(model):
    with pytest.raises(TimeoutError):
        model.run(asyncio.wait_for(model.runtime.complete("endless", STORY), 1))
    assert model.ask(task("Is snow white?", answer_schema={"type": "boolean"})).answer in (True, False)
