"""The answer in a reply that is still arriving, at every point at which the reply can be split."""

import json

import pytest

from pawl.domain.models import Prompt, ToolSpec
from pawl.model_runtime.client import Completion
from pawl.model_runtime.parsing import answer_so_far, parse

PROMPT = Prompt("Help.", (), (ToolSpec(name="refund", description="", parameters={}),))
NATIVE = {"max_tokens": 4096, "messages": [], "tools": [{}]}
JSON = {"max_tokens": 4096, "messages": [], "response_format": {}}
CALL = '{"name": "refund", "arguments": {"amount": 5}}'


def drafts(content, request=NATIVE, lead_in=0, opens_thinking=False):
    prefixes = (Completion(content[:end]) for end in range(len(content) + 1))
    return [answer_so_far(each, request, lead_in, opens_thinking=opens_thinking) for each in prefixes]


@pytest.mark.parametrize(
    ("content", "request_"),
    [
        ("  It has shipped.\n\nAnything else? 1 < 2 [see above].  \n", NATIVE),
        ("<think>They want a refund.</think>\n\nIt has shipped.", NATIVE),
        ("已发货，谢谢。\ud83d\ude00 Bye.", NATIVE),
        ('Here:\n```json\n{"order": 7}\n```\nThat is all.', NATIVE),
        (json.dumps({"thought": 'Say "so".', "tool": "finish", "answer": ' A "b"\n\\ 😀 谢谢. '}), JSON),
        ('<think>Hm.</think>{"tool":"finish","answer":"It has shipped."}', JSON),
    ],
)
def test_each_draft_begins_the_answer_and_the_last_is_all_of_it(content, request_):
    answer = parse(Completion(content), PROMPT, request_).answer
    seen = drafts(content, request_)

    assert all(answer.startswith(draft) for draft in seen)
    assert seen[-1] == answer
    assert len(set(seen)) > 5


@pytest.mark.parametrize(
    ("content", "request_"),
    [
        (f"<tool_call>\n{CALL}\n</tool_call>", NATIVE),
        (f"<think>A long thought about it.</think><tool_call>{CALL}</tool_call>", NATIVE),
        (f"[TOOL_CALLS][{CALL}]", NATIVE),
        (f"<|python_tag|>{CALL}", NATIVE),
        ("<function=refund><parameter=amount>5</parameter></function>", NATIVE),
        (CALL, NATIVE),
        (f"[ {CALL}]", NATIVE),
        (f"```json\n{CALL}\n```", NATIVE),
        ("[refund(amount=5)]", NATIVE),
        ("Action: refund\nAction Input: {}", NATIVE),
        ('{"thought": "I will refund it.", "tool": "refund", "arguments": {"answer": "No."}}', JSON),
    ],
)
def test_nothing_of_a_call_or_of_reasoning_is_a_draft(content, request_):
    assert set(drafts(content, request_)) == {""}


@pytest.mark.parametrize("markup", [f"<tool_call>{CALL}</tool_call>", CALL, "Action: refund\nAction Input: {}"])
def test_a_draft_stops_before_markup_and_a_short_remark_is_none(markup):
    remark = "Let me refund that."

    assert all(remark.startswith(draft) for draft in drafts(f"{remark}\n{markup}"))
    assert set(drafts(f"{remark}\n{markup}", lead_in=len(remark))) == {""}


def test_reasoning_without_an_opening_tag_is_held_back():
    seen = drafts("They want a refund, I think.\n</think>\n\nIt has shipped.", opens_thinking=True)

    assert all("It has shipped.".startswith(draft) for draft in seen)
    assert seen[-1] == "It has shipped."
