"""An answer while it is written."""

import random
import threading
from dataclasses import replace
from functools import partial

import openai
import pytest

from pawl.features.chat import api as chat_api
from pawl.features.chat import replies
from pawl.features.chat.messages import ChatInput
from pawl.features.chat.service import take_turn
from pawl.features.runs import control
from pawl.features.switches import service as switches
from pawl.model_runtime.client import Completion
from pawl.model_runtime.parsing import answer_so_far
from pawl.runtime.system import System
from tests.api.chatting import Pen, ask, joined, messages, read_until, run_ids, sdk, text_of
from tests.support.bench import until
from tests.support.model_server import call, fragment, say, stream
from tests.support.tool_server import hold, reply

TASK = "Where is order 7?"
LONG = "It has shipped, and here is the whole story of how. " * 4 + "So"


@pytest.fixture
def pen(api, monkeypatch):
    monkeypatch.setattr(replies, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(chat_api, "KEEP_ALIVE_SECONDS", 0)
    pen = Pen()
    yield pen
    pen.finish()


def content_before_the_end(api, pen, text):
    """What a stream has sent by the time that it has looked at all of `text`, and then all that it sends."""
    body = {"model": "support", "messages": messages(TASK)}
    with sdk(api).chat.completions.with_streaming_response.create(**body, stream=True) as response:
        lines = response.iter_lines()
        pen.write(text)
        until(lambda: pen.is_being_read)
        early, quiet = [], 0
        while quiet < 8:
            early.append(next(lines))
            quiet += early[-1] == ": waiting"
        pen.finish()
        return "".join(early), "".join(lines)


def test_the_sdks_stream_helper_gets_progress_then_the_answer_as_it_is_written(api, pen):
    api.bench.model.script(stream({"content": "Let me look."}, fragment(0, name="lookup", arguments="{}")), pen.reply)
    pen.write(LONG)
    options = {"model": "support", "messages": messages(TASK), "stream_options": {"include_usage": True}}
    with sdk(api).chat.completions.stream(**options) as events:
        assert next(event for event in events if event.type == "content.delta" and event.delta).snapshot == LONG
        pen.write(" there.").finish()
        final = events.get_final_completion()

    assert (text_of(final), final.usage.total_tokens) == (f"{LONG} there.", 220)
    assert final.choices[0].message.reasoning_content == "Calling lookup.\n"
    assert len(api.bench.events(run_ids(api.bench)[0], "step.thought")) == 2


PIECES = [
    *("[EMAIL_1]", "[EMAIL_2]", "[PHONE_1]", "[EMAIL_9]", "[EMAIL_1.2]", "[~EMAIL_2]", "[~~EMAIL_1]", "[CARD blocked]"),
    *("ops@corp.test", "请发到li@corp.test谢谢", "+1 415 555 0132", "password: hunter2x9", "[", "]", "EMAIL_2", "<b>"),
    *("and", "😀", "\n\n", '"quoted"', "\\"),
]


def test_at_every_split_the_stream_is_a_beginning_of_that_callers_answer(api):
    """The caller typed [EMAIL_1]. The others came from a tool, and only a role that reveals them sees those."""
    bench, draw = api.bench, random.Random(10)
    bench.settings |= {"chat": {"lead_in": 0}, "roles": {"dpo": {"reveals": "all"}}}
    bench.service.on("/lookup", *[reply({"mail": "bo@secret.test", "phone": "+86 138 0013 8000"})] * 4)
    bench.serve()
    for user in [bench.user("ann"), bench.user("dee", "user", "dpo")] * 2:
        pieces = draw.sample(PIECES, len(PIECES))
        text = "<think>[EMAIL_2]?</think> Well, " + "".join(piece + draw.choice(["", " "]) for piece in pieces) + "."
        task = f"I am ann@corp.test. {draw.random():.3f}"
        run_id, seen = drafts_at_every_split(bench, user, task, text)
        answer = text_of(ask(sdk(api, user.id), task))

        assert seen == [answer[: len(draft)] for draft in seen]
        assert seen[-1] == answer.partition("\n\n---\n\nYou may not see")[0]
        assert ("ann@corp.test" in answer, "bo@secret.test" in answer) == (True, user.id == "dee")
        kinds = [event.type for event in bench.events(run_id)]
        assert "step.thought" in kinds[kinds.index("values.revealed") :], "values were shown before that was recorded"


def drafts_at_every_split(bench, user, task, text):
    """A real run's reader is shown the reply one character longer at each look, which no socket could promise."""
    pen, system = Pen(), bench.system
    bench.model.script(call("lookup"), pen.reply)
    turn = take_turn(system, user, ChatInput("support", [], task))
    until(lambda: pen.is_being_read)
    follower, arrived, seen = replies._Follower(system, lambda: user, turn, "", drafts=True), Completion(), []
    peek = partial(answer_so_far, arrived, {}, opens_thinking=False)
    system.recorder.drafts._by_run[turn.run_id] = replace(system.recorder.drafts.of(turn.run_id), peek=peek)
    for character in text:
        arrived.content += character
        seen += [follower.next_update().draft] if follower.draft_has_grown() else []
    pen.write(text).finish()
    return turn.run_id, seen


def test_a_placeholder_that_is_split_between_chunks_arrives_as_its_value(api, pen):
    api.bench.agent["tools"] = []
    api.bench.model.script(pen.reply)
    chunks = iter(ask(sdk(api), "I am ann@corp.test.", stream=True))
    pen.write("Sent to [EMA")
    read_until(chunks, "Sent to")
    pen.write("IL_1] just")
    read_until(chunks, " ann@corp.test just")
    pen.write(" now.").finish()

    assert joined(chunks) == " now."


def test_a_first_name_is_streamed_and_a_hidden_value_is_explained(api, pen):
    api.bench.settings["masking"] = {"words": [{"kind": "name", "words": ["Ione Quarrel"]}], "restrict": []}
    api.bench.service.on("/lookup", reply({"owner": "Ione Quarrel", "phone": "+44 20 7946 0958"}))
    api.bench.model.script(call("lookup"), pen.reply)
    chunks = iter(ask(sdk(api), TASK, stream=True))
    pen.write(LONG)
    read_until(chunks, LONG)
    pen.write(" [NAME_1.fi")
    pen.write("rst] is on")
    read_until(chunks, " Ione is on")
    pen.write(" [PHONE_1].").finish()

    rest = joined(chunks)
    assert rest.startswith(" [PHONE_1].")
    assert rest.endswith("You may not see [PHONE_1]. If you need that for your work, ask an administrator for access.")


@pytest.mark.parametrize(
    ("agent", "written", "then", "answer"),
    [
        ({"review": True}, LONG, [say('{"verdict": "veto", "reason": "No."}'), say("Right."), "accept"], "Right."),
        ({"answer": {"schema": {"type": "string", "maxLength": 9}}}, LONG, [say("Right.")], "Right."),
        ({"answer": {"requires": ["lookup"]}}, LONG, [call("lookup"), say("Right.")], "Right."),
        ({"masking": {"card": "block"}}, f"{LONG} 4111 1111 1111 1111", [], "So [CARD blocked]"),
    ],
    ids=["reviewer", "schema", "requires", "block"],
)
def test_an_answer_that_will_be_checked_or_changed_comes_only_whole(api, pen, agent, written, then, answer):
    api.bench.agent |= agent
    accept = say('{"verdict": "accept", "reason": "Yes."}')
    api.bench.model.script(pen.reply, *(accept if each == "accept" else each for each in then))
    early, late = content_before_the_end(api, pen, written)

    assert "shipped" not in early
    assert f'{answer}"' in late
    assert late.endswith("data: [DONE]")


def test_an_agent_with_tools_sends_nothing_early_if_any_text_may_be_a_remark(api, pen):
    api.bench.settings["chat"] = {"lead_in": "All"}
    api.bench.model.script(pen.reply)
    early, late = content_before_the_end(api, pen, LONG)

    assert ("shipped" in early, LONG in late) == (False, True)


def test_reasoning_without_an_opening_tag_is_held_back_once_the_model_has_shown_it(api, pen):
    api.bench.model.script(say("Hm.</think>\nHello."), pen.reply)
    assert text_of(ask(sdk(api), "Hello.")) == "Hello."
    early, _ = content_before_the_end(api, pen, LONG)

    assert "shipped" not in early


def test_a_stream_stays_alive_while_a_tool_runs(api, pen):
    released = threading.Event()
    api.bench.service.on("/lookup", hold(released, reply({})))
    api.bench.model.script(call("lookup"), say("Found."))
    create = sdk(api).chat.completions.with_streaming_response.create
    with create(model="support", messages=messages(TASK), stream=True) as response:
        lines = response.iter_lines()
        assert any("Calling lookup." in line for line in lines)
        assert ": waiting" in lines
        released.set()
        assert any("Found." in line for line in lines)


def test_text_that_turns_out_not_to_be_the_answer_ends_in_an_error_and_a_repeat_gets_the_answer(api, pen):
    api.bench.model.script(pen.reply, say("Refunded."))
    chunks = iter(ask(sdk(api), TASK, stream=True))
    pen.write(LONG)
    read_until(chunks, LONG)
    pen.finish(call("refund", amount=5))
    with pytest.raises(openai.APIError, match="not the answer") as withdrawn:
        read_until(chunks, "nothing more")

    assert withdrawn.value.code == "answer_withdrawn"
    assert joined(ask(sdk(api), TASK, stream=True)) == "Refunded."
    assert len(run_ids(api.bench)) == len(api.bench.sent("refund")) == 1


@pytest.mark.parametrize(
    ("stop", "words"),
    [
        (lambda bench, run: control.kill_run(bench.system, bench.operator, run), "was killed"),
        (lambda bench, run: control.pause_run(bench.system, bench.operator, run), "is now paused"),
        (lambda bench, _: switches.set_switch(bench.system, bench.admin, "agent", "support", "kill", "No."), "killed"),
        (lambda bench, _: bench.revoke("ann"), "revoked"),
    ],
    ids=["kill", "pause", "switch", "revoked key"],
)
def test_nothing_that_is_written_after_a_stop_is_sent(api, pen, stop, words):
    api.bench.model.script(pen.reply)
    chunks = iter(ask(sdk(api), TASK, stream=True))
    pen.write(LONG)
    read_until(chunks, LONG)
    stop(api.bench, run_ids(api.bench)[0])
    pen.write(" and more")
    threading.Timer(0.15, pen.finish).start()

    with pytest.raises(openai.APIError, match=words):
        read_until(chunks, "nothing more")


def test_a_run_outlives_its_client_and_the_next_message_hears_of_it(api, pen):
    bench = api.bench
    bench.model.script(call("refund", amount=5), pen.reply, say("Hello."), say("Order 8 too."))
    with ask(sdk(api), TASK, stream=True) as chunks:
        pen.write(LONG)
        read_until(iter(chunks), LONG)
        listeners = len(bench.system.journal._listeners)
    until(lambda: len(bench.system.journal._listeners) < listeners)
    pen.write(" there.").finish()
    assert bench.settle(run_ids(bench)[0]).status == "succeeded"

    told = text_of(ask(sdk(api), TASK, LONG, "Hello?"))
    assert told == f"Your earlier message “{TASK}” has this answer:\n\n> {LONG} there.\n\n---\n\nHello."
    assert text_of(ask(sdk(api), TASK, LONG, "Hello?", told, "And order 8?")) == "Order 8 too."


def test_a_process_that_does_not_advance_the_run_gives_progress_and_the_whole_answer(api, pen):
    bench = api.bench
    bench.model.script(call("lookup"), pen.write(LONG).reply)
    assert api.url
    with System(bench.root) as other:
        api._app.state.system = other
        early, late = content_before_the_end(api, pen, " there.")

    assert ("Calling lookup." in early, "shipped" in early, f'"{LONG} there."' in late) == (True, False, True)
