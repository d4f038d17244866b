import json
from dataclasses import replace
from itertools import pairwise

import pytest

from pawl.domain.models import ModelMessage, Observation, Prompt, ProposedCall, ToolSpec, Turn, UserMessage
from pawl.domain.schemas import Schema
from pawl.model_runtime.rendering import render
from pawl.workspace.settings import Model
from tests.model_runtime.asking import PROMPT, step

MODEL = Model(base_url="http://127.0.0.1:8000/v1", model="m")
EXAMPLES = (UserMessage("How many of Z?"), step("get_stock", {"sku": "Z"}, "9"), ModelMessage(Turn(answer="Nine.")))
HISTORY = (
    UserMessage("Some context."),
    UserMessage("How many of A?"),
    ModelMessage(Turn(fault="Broken.", raw='GLUED{"sku": "A"}{"sku', reasoning="PRIVATE")),
    UserMessage("Broken."),
    ModelMessage(
        Turn(
            thought="Both.",
            reasoning="PRIVATE",
            calls=(
                ProposedCall(tool="get_stock", arguments={"sku": "北"}),
                ProposedCall(tool="list_sites", arguments={}),
            ),
        ),
        (Observation("aaaaaaaa1", "4"), Observation("aaaaaaaa2", "north")),
    ),
    UserMessage("Hurry."),
    ModelMessage(Turn(answer="Four.")),
    UserMessage("Are you sure?"),
)


def transcript(style):
    messages = render(replace(PROMPT, messages=HISTORY, examples=EXAMPLES), MODEL, style)["messages"]
    return [tuple(message.values()) for message in messages[1:]]


def grammar(**changes):
    return render(replace(PROMPT, **changes), MODEL, "json")["response_format"]["json_schema"]["schema"]


def test_the_native_transcript():
    calls = [
        {"id": "aaaaaaaa1", "type": "function", "function": {"name": "get_stock", "arguments": '{"sku": "北"}'}},
        {"id": "aaaaaaaa2", "type": "function", "function": {"name": "list_sites", "arguments": "{}"}},
    ]
    assert transcript("native") == [
        ("user", "Some context."),
        ("assistant", "Noted."),
        ("user", "How many of A?"),
        ("assistant", "(An unusable reply was removed.)"),
        ("user", "Broken."),
        ("assistant", "Both.", calls),
        ("tool", "4", "aaaaaaaa1"),
        ("tool", "north", "aaaaaaaa2"),
        ("assistant", "Noted."),
        ("user", "Hurry."),
        ("assistant", "Four."),
        ("user", "Are you sure?"),
    ]


def test_the_json_transcript_opens_with_the_examples_and_alternates():
    messages = transcript("json")
    assert messages[:4] == [
        ("user", "How many of Z?"),
        ("assistant", '{"tool": "get_stock", "arguments": {"sku": "Z"}}'),
        ("user", "Result of get_stock: 9"),
        ("assistant", '{"tool": "finish", "answer": "Nine."}'),
    ]
    assert ("user", "Result of list_sites: north") in messages
    assert all(first[0] != second[0] for first, second in pairwise(messages))
    assert "GLUED" not in str(messages)
    assert "PRIVATE" not in str(messages)


@pytest.mark.parametrize("style", ["native", "json"])
def test_each_request_extends_the_one_before(style):
    prompts = [replace(PROMPT, messages=HISTORY[:length], examples=EXAMPLES) for length in range(len(HISTORY) + 1)]
    for earlier, later in pairwise(render(prompt, MODEL, style) for prompt in prompts):
        kept = later["messages"][: len(earlier["messages"])]
        assert json.dumps(later | {"messages": kept}) == json.dumps(earlier)


def test_tools_go_in_the_request_or_in_the_prompt_by_style():
    native, constrained = (render(PROMPT, MODEL, style) for style in ("native", "json"))
    assert [tool["function"]["name"] for tool in native["tools"]] == ["get_stock", "list_sites"]
    assert native["messages"][0] == {"role": "system", "content": "Keep the stock."}
    assert "tools" not in constrained
    assert "get_stock: Count the stock of a product." in constrained["messages"][0]["content"]
    assert "tools" not in render(replace(PROMPT, offers=()), MODEL, "native")


@pytest.mark.parametrize("style", ["native", "json"])
def test_the_model_is_told_the_answer_s_schema(style):
    request = render(replace(PROMPT, answer_schema={"enum": ["high", "low"]}), MODEL, style)
    assert '{"enum":["high","low"]}' in request["messages"][0]["content"]


def test_settings_reach_the_request_and_extra_body_cannot_lift_the_cap():
    extra = {"top_k": 20, "max_tokens": 9999, "chat_template_kwargs": {"effort": "low"}}
    settings = {"temperature": 0.5, "top_p": 0.9, "seed": 0, "max_output_tokens": 64, "thinking": False}
    request = render(Prompt("", ()), MODEL.model_copy(update=settings | {"extra_body": extra}), "native")
    del request["messages"]
    assert request == {
        "model": "m",
        "temperature": 0.5,
        "top_p": 0.9,
        "seed": 0,
        "top_k": 20,
        "max_tokens": 64,
        "chat_template_kwargs": {"effort": "low", "enable_thinking": False},
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def test_the_grammar_admits_offered_calls_and_the_answer_only():
    schema = Schema(grammar(answer_schema={"type": "number"}))
    assert not schema.problems({"tool": "get_stock", "arguments": {"sku": "A"}})
    assert not schema.problems({"tool": "finish", "answer": 4})
    assert schema.problems({"tool": "wipe", "arguments": {}})
    assert schema.problems({"tool": "get_stock", "arguments": {"sku": 1}})
    assert schema.problems({"tool": "list_sites", "arguments": {"sku": "A"}})
    assert schema.problems({"tool": "finish", "answer": "four"})


def test_definitions_of_the_same_name_stay_apart_and_may_recurse():
    def tool(name, kind):
        members = {"value": {"$ref": "#/$defs/Value"}, "next": {"$ref": "#"}}
        return ToolSpec(
            name=name, description="", parameters={"properties": members, "$defs": {"Value": {"type": kind}}}
        )

    schema = Schema(grammar(offers=(tool("text", "string"), tool("count", "integer"))))
    assert not schema.problems({"tool": "text", "arguments": {"value": "a", "next": {"value": "b"}}})
    assert not schema.problems({"tool": "count", "arguments": {"value": 1, "next": {"value": 2}}})
    assert schema.problems({"tool": "count", "arguments": {"value": 1, "next": {"value": "b"}}})


def test_a_thought_is_asked_for_only_where_the_examples_show_one():
    action = {"thought": "Look.", "tool": "list_sites", "arguments": {}}
    thoughtful = (UserMessage("Where?"), step("list_sites", {}, "north", thought="Look."))
    assert not Schema(grammar(examples=thoughtful)).problems(action)
    assert Schema(grammar(examples=EXAMPLES)).problems(action)
