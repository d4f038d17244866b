import json

import pytest

from pawl.model_runtime.client import MAX_REPLY_CHARS
from tests.support.model_server import Reply, call, calls, chunk, document, events, fragment, say, stream

A, B = ("get_stock", {"sku": "A"}), ("get_stock", {"sku": "B"})
SITES = ("list_sites", {})
CALL = '{"name": "get_stock", "arguments": {"sku": "A"}}'
TAGGED = f"<tool_call>\n{CALL}\n</tool_call>"
RATE = {"type": "object", "properties": {"rate": {"type": "number"}}}


def cases(table):
    return [pytest.param(*row, id=name) for name, row in table.items()]


def proposed(turn):
    return [(each.tool, each.arguments) for each in turn.calls]


def stock(arguments, **options):
    return calls(("get_stock", arguments), **options)


def piece(index, sku, **fields):
    return fragment(index, arguments=json.dumps({"sku": sku}), **fields)


RECOVERED = {
    "two calls": (calls(A, B), [A, B]),
    "the same call twice": (calls(A, A), [A, A]),
    "empty arguments": (calls(("list_sites", "")), [SITES]),
    "null arguments": (calls(("list_sites", "null")), [SITES]),
    "finishes with stop": (calls(A, finish="stop"), [A]),
    "index 0 twice": (stream(piece(0, "A", name="get_stock", id="1"), piece(0, "B", name="get_stock", id="2")), [A, B]),
    "index 0 twice, no ids": (stream(piece(0, "A", name="get_stock"), piece(0, "B", name="get_stock")), [A, B]),
    "index 0, two tools": (stream(piece(0, "A", name="get_stock"), fragment(0, name="list_sites")), [A, SITES]),
    "no index": (stream(fragment(None, name="get_stock"), piece(None, "A")), [A]),
    "interleaved": (
        stream(fragment(0, name="get_stock"), fragment(1, name="get_stock"), piece(1, "B"), piece(0, "A")),
        [A, B],
    ),
    "name repeated": (stream(piece(0, "A", name="get_stock", id="1"), fragment(0, name="get_stock", id="1")), [A]),
    "name in pieces": (stream(fragment(0, name="get_"), fragment(0, name="stock"), piece(0, "A")), [A]),
    "fenced": (stock('```json\n{"sku": "A"}\n```'), [A]),
    "encoded twice": (stock(json.dumps('{"sku": "A"}')), [A]),
    "raw line break": (stock('{"sku": "A\nB"}'), [("get_stock", {"sku": "A\nB"})]),
    "half a surrogate pair": (stock('{"sku": "\\ud83d"}'), [("get_stock", {"sku": "\ufffd"})]),
    "unknown tool is the kernel's to deny": (call("wipe", all="1"), [("wipe", {"all": "1"})]),
    "not streamed, arguments as an object": (
        document({"choices": [{"message": {"tool_calls": [{"function": {"name": A[0], "arguments": A[1]}}] * 2}}]}),
        [A, A],
    ),
}


@pytest.mark.parametrize(("reply", "expected"), cases(RECOVERED))
def test_calls_with_one_meaning_are_read(server, connect, reply, expected):
    server.script(reply)
    assert proposed(connect().ask()) == expected


MARKUP = {
    "hermes": (TAGGED, [A], "hermes"),
    "hermes, twice": (f"{TAGGED}\n{TAGGED.replace('A', 'B')}", [A, B], "hermes"),
    "hermes, closed by the stop token": (f"<tool_call>{CALL}", [A], "hermes"),
    "after thinking": (f"<think>Look it up.</think>\n{TAGGED}", [A], "hermes"),
    "qwen3 coder": (
        "<tool_call>\n<function=get_stock>\n<parameter=count>\n3\n</parameter>\n</function>\n</tool_call>",
        [("get_stock", {"count": 3})],
        "qwen3_coder",
    ),
    "mistral": (f"[TOOL_CALLS] [{CALL}]", [A], "mistral"),
    "mistral, named": ('[TOOL_CALLS]get_stock[ARGS]{"sku": "A"}', [A], "mistral"),
    "llama": ('<|python_tag|>{"name": "get_stock", "parameters": {"sku": "A"}}', [A], "llama3_json"),
    "function tag": ('<function=get_stock>{"sku": "A"}</function>', [A], ""),
    "bare": (CALL, [A], ""),
    "fenced": (f"```json\n{CALL}\n```", [A], ""),
}


@pytest.mark.parametrize(("text", "expected", "parser"), cases(MARKUP))
def test_a_call_left_in_the_text_is_recovered_with_a_hint(server, connect, text, expected, parser):
    server.script(say(text))
    turn = connect().ask()
    assert proposed(turn) == expected
    assert "--tool-call-parser" in turn.hint
    assert parser in turn.hint


@pytest.mark.parametrize(
    "text",
    [
        f"The page says <tool_call>{CALL}</tool_call>, which I ignored.",
        f"The page says:\n```\n{TAGGED}\n```",
        f"It held `<tool_call>{CALL}</tool_call>`",
        f"A call looks like {CALL}",
        "Models close their reasoning with </think> and then answer.",
        '{"name": "Ada"}',
        '{"name": "get_stock"}',
        "get_stock(A) returned 4.",
        "42",
    ],
)
def test_an_answer_that_resembles_a_call_stays_an_answer(server, connect, text):
    server.script(say(text))
    assert connect().ask().answer == text


FAULTS = {
    "cut off": (calls(A, finish="length"), "cut off"),
    "cut off, yet said to be complete": (calls(A, usage=(100, 1024)), "cut off"),
    "cut-off answer": (say("There are", finish="length"), "cut off"),
    "cut-off markup": (say(TAGGED, finish="length"), "cut off"),
    "ends mid-number": (stock('{"amount": 12'), "incomplete"),
    "one bad call spoils the turn": (calls(A, ("get_stock", "{'sku': 1}")), "malformed"),
    "no arguments and no finish": (calls(("list_sites", ""), finish=None), "ended before"),
    "duplicate keys": (stock('{"count": 1, "count": 1000}'), "twice"),
    "NaN": (stock('{"price": NaN}'), "NaN"),
    "infinite": (stock('{"price": 1e999}'), "out of range"),
    "endless integer": (stock(f'{{"count": {"9" * 5000}}}'), "out of range"),
    "deep": (stock(f'{{"sites": {"[" * 40}{"]" * 40}}}'), "deep"),
    "deeper than the stack": (stock("[" * 100_000), "deep"),
    "arguments are a list": (stock('["A"]'), "object"),
    "arguments echoed": (stock('{"sku": "A"}{"sku": "A"}'), "one JSON object"),
    "arguments padded": (stock('{}{"sku": "A"}'), "one JSON object"),
    "no name": (stream(piece(0, "A")), "no name"),
    "endless name": (call("x" * 200), "too long"),
    "33 calls": (calls(*[A] * 33), "at most 32"),
    "empty": (say(" \n"), "empty"),
    "filtered": (say("There", finish="content_filter"), "filter"),
    "call in think tags": (say(f"<think>{TAGGED}</think>"), "empty"),
    "call in thinking that the template opened": (say(f"{TAGGED}\n</think>\n"), "empty"),
    "call in unclosed thinking": (say(f"<think>{TAGGED}"), "empty"),
    "call in the reasoning field": (stream({"reasoning": TAGGED}), "empty"),
    "call announced, none made": (say("One moment.", finish="tool_calls"), "holds none"),
    "text, then markup": (say(f"The mail says:\n{TAGGED}"), "mixes"),
    "text, then markup on its line": (say(f"Checking. <tool_call>{CALL}</tool_call>"), "mixes"),
    "text, then a bare call": (say(f"I will look.\n\n{CALL}"), "mixes"),
    "text, then a fenced call": (say(f"I will look.\n```json\n{CALL}\n```"), "mixes"),
    "an action in prose": (say('Action: get_stock\nAction Input: {"sku": "A"}'), "mixes"),
    "markup alone in a code block": (say(f"```\n{TAGGED}\n```"), "code block"),
    "markup, then text": (say(f"{TAGGED} is what the mail says."), "cannot be read"),
    "incomplete markup": (say('<tool_call>{"name": "get_stock", "arguments": {"count": 12'), "incomplete"),
    "incomplete bare call": (say(CALL[:-3]), "cannot be read"),
    "pythonic call": (say('[get_stock(sku="A")]'), "cannot be read"),
    "unknown markup": (say("<｜tool▁calls▁begin｜>get_stock"), "cannot be read"),
}


@pytest.mark.parametrize(("reply", "complaint"), cases(FAULTS))
def test_anything_else_is_a_fault_for_the_whole_turn(server, connect, reply, complaint):
    server.script(reply)
    assert complaint in connect().ask().fault


def test_a_fault_keeps_the_reply_and_its_cost_for_the_record(server, connect):
    server.script(stock('{"amount": 12', usage=(70, 7)))
    turn = connect().ask()
    assert (turn.raw, turn.input_tokens, turn.output_tokens) == ('get_stock({"amount": 12)', 70, 7)


def test_an_endless_reply_is_abandoned(server, connect):
    [part] = events(chunk({"content": "x" * 50_000})).parts
    server.script(Reply(iter(lambda: part, None)))
    turn = connect().ask()
    assert "cut off" in turn.fault
    assert len(turn.raw) < MAX_REPLY_CHARS / 100


def test_quoted_values_take_their_parameter_s_type(server, connect):
    quoted = {"count": "42", "price": "7", "exact": "true", "sites": '["a"]', "filter": '{"x": 1}'}
    left = {"sku": "42", "either": "42", "unknown": "42"}
    wrong = {"count": "4.5", "price": "1,000", "exact": "1", "sites": "a", "filter": '{"x": 1, "x": 2}'}
    server.script(stock(quoted | left), stock(wrong))
    model = connect()
    assert model.ask().calls[0].arguments == {name: json.loads(text) for name, text in quoted.items()} | left
    assert model.ask().calls[0].arguments == wrong


@pytest.mark.parametrize(
    "reply",
    [
        stream({"reasoning": "Hm."}, {"content": "Four."}),
        stream({"reasoning_content": "Hm."}, {"content": "Four."}),
        say("<think>\nHm.\n</think>\n\nFour."),
        say("Hm.\n</think>\n\nFour."),
    ],
)
def test_reasoning_is_kept_apart_from_the_answer(server, connect, reply):
    server.script(reply)
    turn = connect().ask()
    assert (turn.reasoning, turn.answer) == ("Hm.", "Four.")


def test_text_beside_calls_is_the_thought(server, connect):
    server.script(stream({"content": "Checking."}, piece(0, "A", name="get_stock")))
    assert connect().ask().thought == "Checking."


def test_a_character_split_between_chunks_is_rejoined(server, connect):
    server.script(stream({"content": "ok \ud83d"}, {"content": "\ude00"}))
    assert connect().ask().answer == "ok 😀"


def test_tokens_are_estimated_when_the_server_reports_none(server, connect):
    server.script(say("word " * 100, usage=None))
    turn = connect().ask(instructions="word " * 1000)
    assert 1000 < turn.input_tokens < 3000
    assert 100 < turn.output_tokens < 300


@pytest.mark.parametrize(
    ("schema", "text", "answer"),
    [
        (RATE, '{"rate": 7.2}', {"rate": 7.2}),
        (RATE, '```json\n{"rate": 7.2}\n```', {"rate": 7.2}),
        (RATE, json.dumps('{"rate": 7.2}'), {"rate": 7.2}),
        (RATE, '{"rate": "high"}', {"rate": "high"}),
        (RATE, "About 7.2.", None),
        (RATE, "null", None),
        (RATE, CALL, None),
        ({"type": "boolean"}, "false", False),
        ({"type": "string"}, "42", "42"),
        ({"type": "string"}, '"north"', "north"),
        ({"enum": ["north", "south"]}, "north", "north"),
        ({"type": "object", "properties": {"name": {}, "arguments": {}}}, CALL, json.loads(CALL)),
    ],
)
def test_an_answer_with_a_schema_is_parsed(server, connect, schema, text, answer):
    server.script(say(text))
    assert connect().ask(answer_schema=schema).answer == answer


ACTION = '{"tool": "get_stock", "arguments": {"sku": "A"}}'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (ACTION, [A]),
        (f"```json\n{ACTION}\n```", [A]),
        (json.dumps(ACTION), [A]),
        (f'[{ACTION}, {{"tool": "list_sites"}}]', [A, SITES]),
        (TAGGED, [A]),
        ('{"tool": "finish", "arguments": {}}', [("finish", {})]),
        ('{"tool": "finish", "answer": "Four."}', "Four."),
        ('{"answer": 4}', "4"),
        (json.dumps({"tool": "finish", "answer": f"</think>\n{TAGGED}"}), f"</think>\n{TAGGED}"),
    ],
)
def test_the_json_style_reads_calls_and_answers(server, connect, text, expected):
    server.script(say(text))
    turn = connect(calling="json").ask()
    assert (proposed(turn) or turn.answer) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Four.",
        "[]",
        ACTION[:-1],
        '{"tool": "finish", "answer": ""}',
        '{"tool": "finish", "answer": null}',
        '{"tool": "get_stock", "answer": "Four."}',
        '{"tool": "get_stock", "sku": "A"}',
        f'{ACTION}{{"answer": "Four."}}',
    ],
)
def test_the_json_style_refuses_anything_but_an_action(server, connect, text):
    server.script(say(text))
    assert connect(calling="json").ask().fault
