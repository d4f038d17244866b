"""Default settings against the rules of real servers and models."""

from dataclasses import replace
from functools import partial

import pytest

from pawl.domain.models import ModelMessage, Observation, ProposedCall, ToolSpec, Turn, UserMessage
from pawl.model_runtime.rendering import render
from pawl.workspace.settings import Model
from tests.model_runtime import rules
from tests.model_runtime.asking import PROMPT, SITES, step
from tests.support import tool_server
from tests.support.model_server import CONTEXT, call, calls, fail, fragment, say, stream

TWO_CALLS = ModelMessage(
    Turn(
        thought="Both.", calls=(ProposedCall(tool="a.count", arguments={}), ProposedCall(tool="no such", arguments={}))
    ),
    (Observation("call00001", "4"), Observation("call00002", "Denied.")),
)
DOTTED, LOOKALIKE = (SITES.model_copy(update={"name": name}) for name in ("a.count", "a_count"))
ANY_MODEL = Model(base_url="http://127.0.0.1:8000/v1", model="m")
WORDS = "The parcel left the depot on Monday. "


@pytest.mark.parametrize("status", [400, 500])
@pytest.mark.parametrize(("name", "refused"), [("meta-llama/Llama-3.1-8B-Instruct", 0), ("alias", 1)])
def test_a_run_goes_on_after_llama_3_makes_two_calls_in_a_turn(bench, name, refused, status):
    bench.settings["models"]["default"]["model"] = name
    refusals = rules.enforce(bench.model, partial(rules.llama_3, status=status))
    bench.model.script(calls(("refund", {"amount": 5}), ("note", {})), call("lookup"), say("Done."))
    run = bench.settle(bench.start())
    assert (run.status, run.output, len(refusals)) == ("succeeded", "Done.", refused)
    assert [message["role"] for message in bench.model.requests[1]["messages"][2:]] == ["assistant", "tool"] * 2


@pytest.mark.parametrize("name", ["mistralai/Mistral-Small-3.2-24B-Instruct-2506", "alias"])
@pytest.mark.parametrize("calling", ["native", "auto"])
def test_mistral_s_rules_are_kept_and_calls_have_their_real_names(server, connect, name, calling):
    refusals = rules.enforce(server, rules.mistral)
    server.respond = lambda request: calls(*((tool["function"]["name"], {}) for tool in request["tools"]))
    model = connect(model=name, thinking=False, calling=calling)
    history = (UserMessage("Hello."), ModelMessage(Turn(answer="")), *PROMPT.messages, TWO_CALLS, UserMessage("Hurry."))
    long = ToolSpec(name="s" * 60 + ".search", description="", parameters={})
    for _ in range(2):
        refusals.clear()
        turn = model.ask(messages=history, offers=(DOTTED, LOOKALIKE, long))
        assert [each.tool for each in turn.calls] == ["a.count", "a_count", long.name]
    assert not refusals


@pytest.mark.parametrize("rule", [rules.no_extra_fields, rules.gemma_2])
def test_what_a_server_refuses_and_a_request_can_do_without_is_left_out(server, connect, rule):
    rules.enforce(server, rule)
    server.script(say("Four."))
    assert connect(model="Qwen/Qwen3-8B").ask(cache_salt="of-acme").answer == "Four."
    assert server.requests[0]["messages"][0]["content"] == PROMPT.instructions


def test_a_refusal_for_another_reason_changes_nothing(server, connect):
    echo = fail(400, "Bad schema in {'cache_salt': 'of-acme'}")
    server.script(echo, echo, say("Four."))
    model, asked = connect(), {"messages": (*PROMPT.messages, TWO_CALLS), "cache_salt": "of-acme"}
    assert model.fails(**asked).failure == "refused"
    model.ask(**asked)
    assert server.requests[2] == server.requests[0]
    assert all("cache_salt" in request for request in server.requests)


def test_a_template_s_objection_is_not_an_outage(server, connect):
    server.script(fail(500, "Jinja Exception: unknown filter"))
    assert connect().fails().failure == "refused"


@pytest.mark.parametrize(("salted", "ok"), [(True, False), (False, True)])
def test_a_probe_finds_a_server_that_refuses_the_cache_salt(server, connect, salted, ok):
    rules.enforce(server, rules.no_extra_fields)
    model = connect(cache_salt=salted)
    probe = model.run(model.runtime.probe("default"))
    assert (probe.ok, "cache_salt: false" in " ".join(probe.advice)) == (ok, not ok)


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ({"model": "Qwen/Qwen3-8B"}, (0.7, 0.8, 20, 2048, False)),
        ({"model": "qwen3:8b", "thinking": True}, (0.6, 0.95, 20, 2048, True)),
        ({"model": "Qwen/Qwen3-8B", "temperature": 0.2, "max_output_tokens": 64}, (0.2, 0.8, 20, 64, False)),
        ({"model": "Qwen/Qwen3-4B-Thinking-2507"}, (0.6, 0.95, 20, 2048, None)),
        ({"model": "Qwen/Qwen3-4B-Instruct-2507", "extra_body": {"top_k": 5}}, (0.7, 0.8, 5, 2048, None)),
        ({"model": "DeepSeek-R1-0528-Qwen3-8B"}, (0.6, 0.95, None, 2048, None)),
        ({"model": "openai/gpt-oss-20b"}, (1, 1, None, 2048, None)),
        ({"model": "another"}, (0, None, None, 1024, None)),
    ],
)
def test_sampling_follows_the_model_s_family(server, connect, settings, sent):
    server.script(say("Four."))
    connect(**settings).ask()
    request = server.requests[0] | server.requests[0].get("chat_template_kwargs", {})
    assert tuple(map(request.get, ("temperature", "top_p", "top_k", "max_tokens", "enable_thinking"))) == sent


@pytest.mark.parametrize(
    ("name", "template_reads", "sent"), [("gpt-oss-20b", True, True), ("alias", True, True), ("alias", False, False)]
)
def test_reasoning_goes_back_masked_to_a_model_that_reads_it(bench, name, template_reads, sent):
    bench.settings["models"]["default"]["model"] = name
    fields = ("content", "reasoning") if template_reads else ("content",)
    bench.model.respond_to_probe = lambda request: say("OK", usage=(rules.tokens(request["messages"], fields), 1))
    thinking = {"reasoning": "I will look up ann@corp.test."}
    bench.model.script(stream(thinking, fragment(0, name="lookup", arguments="{}"), finish="tool_calls"), say("Done."))
    assert bench.settle(bench.start()).status == "succeeded"
    (message,) = rules.calling_messages(bench.model.requests[1])
    expected = "I will look up [EMAIL_1]." if sent else None
    assert (message.get("reasoning"), message.get("reasoning_content")) == (expected, expected)


def test_a_reply_that_a_full_context_cuts_off_is_an_overflow(server, connect):
    server.script(say("There", finish="length", usage=(CONTEXT - 3, 3)), say("There", finish="length", usage=None))
    assert [connect().fails().failure for _ in range(2)] == ["overflow"] * 2


@pytest.mark.parametrize("usage", [(3072, 1024), (2000, 512), (100, CONTEXT - 100)])
def test_a_reply_that_is_itself_too_long_is_sent_back(server, connect, usage):
    server.script(say("There", finish="length", usage=usage))
    assert "cut off" in connect(max_output_tokens=1024 if usage[0] > 100 else 8192).ask().fault


def test_a_run_is_cut_and_goes_on_when_the_server_lowers_the_cap(bench):
    full = say("The ord", finish="length", usage=(CONTEXT - 2, 2))
    bench.model.script(call("lookup", order=1), call("lookup", order=2), full, say("Both have shipped."))
    run = bench.settle(bench.start())
    assert (run.status, run.output) == ("succeeded", "Both have shipped.")
    assert "dropped to fit the context" in bench.model.requests[-1]["messages"][1]["content"]


def test_a_discarded_reply_counts_towards_limits_and_quotas(sqlite_bench):
    bench = sqlite_bench
    full = say("The ord", finish="length", usage=(CONTEXT - 2, 2))
    bench.settings["quotas"] = [{"per": "tenant", "tokens": f"{CONTEXT}/d"}]
    bench.model.script(*(calls(("lookup", {"order": order}), usage=(10, 5)) for order in (1, 2)), full)
    run = bench.settle(bench.start())
    assert (run.tokens, run.reason) == (CONTEXT + 30, "token_budget")


def act_as_ollama(server, context, reply):
    def respond(request):
        kept, count = rules.ollama_keeps(request, context)
        knows_task = kept[0] == request["messages"][1]
        return reply(request, (count, 5)) if knows_task else say("How can I help?", usage=(count, 5))

    server.listing = [{"id": "scripted"}]
    server.respond = server.respond_to_probe = respond


@pytest.mark.parametrize("calling", ["native", "json"])
@pytest.mark.parametrize(("task", "result"), [(1, 3), (1, 40), (1, 130), (1, 400), (150, 20), (240, 1), (400, 1)])
def test_a_truncated_prompt_is_always_noticed_and_a_whole_one_never_taken_for_it(
    server, connect, calling, task, result
):
    act_as_ollama(server, 2048, lambda _, usage: say('{"tool": "list_sites", "arguments": {}}', usage=usage))
    model, messages = connect(calling=calling), (UserMessage(WORDS * task),)
    while rules.tokens(render(replace(PROMPT, messages=messages), ANY_MODEL, calling)["messages"]) <= 2048:
        turn = model.ask(messages=messages)
        messages += (ModelMessage(turn, step("", {}, WORDS * result).observations),)
    error = model.fails(messages=messages)
    assert (error.failure, "OLLAMA_CONTEXT_LENGTH" in str(error)) == ("overflow", True)
    assert len(server.probes) <= 8


def test_a_run_on_ollama_keeps_its_task(bench):
    def reply(request, usage):
        order = len(bench.service.requests)
        return calls(("lookup", {"order": order}), usage=usage) if order < 6 else say("All shipped.", usage=usage)

    act_as_ollama(bench.model, 2048, reply)
    bench.service.on("/lookup", tool_server.reply({"history": WORDS * 70}))
    run = bench.settle(bench.start())
    assert (run.status, run.output) == ("succeeded", "All shipped.")


@pytest.mark.parametrize(
    ("content", "answer"),
    [
        ("hmm</think>Twelve.", "Twelve."),
        ("hmm</think> Twelve.", "Twelve."),
        ("hmm </think>十二。", "十二。"),
        ("</think>\n</think>Twelve.", "Twelve."),
        ("[EMAIL_1] wants a sum.\n</think>\nTwelve.", "Twelve."),
        ("[THINK]hmm[/THINK]Twelve.", "Twelve."),
        ("It ends with `</think>`, or with </think>.", None),
        ("Write <think>so</think>, and then answer.", None),
    ],
)
def test_thinking_is_no_part_of_an_answer(server, connect, content, answer):
    server.script(say(content))
    assert connect().ask().answer == (answer or content)


@pytest.mark.parametrize(("finish", "is_whole"), [("repetition", False), ("timeout", False), ("EOS", True)])
def test_only_a_reply_that_the_model_ended_counts(server, connect, finish, is_whole):
    server.script(say("Twelve.", finish=finish), calls(("list_sites", {}), finish=finish))
    assert [connect().ask().fault is None for _ in range(2)] == [is_whole] * 2
