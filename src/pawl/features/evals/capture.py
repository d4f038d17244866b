"""Turning a recorded run into a test case. Cases go into git, so real sensitive values are replaced with fake ones."""

import io
import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path

from ruamel.yaml import YAML, MappingNode, SequenceNode
from stdnum import iban, luhn
from stdnum.cn import ric

from pawl.audit.events import AuditRead
from pawl.domain.classification import exceeds, highest
from pawl.domain.placeholders import Value, parse_placeholder, placeholders_in, plain_placeholder, restore
from pawl.domain.run import Call
from pawl.domain.users import User
from pawl.domain.values import Frozen, Json, JsonObject, to_text
from pawl.features.evals.checks import states
from pawl.features.evals.golden_sets import EVALS, files_of, find_sets, load_set, read_text
from pawl.features.evals.recording import Recording, outcome_of, read_recording
from pawl.features.evals.scenario import ended_by_itself
from pawl.features.evals.selection import choose_sets, require_agent
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.masking.detection.detector import Detector
from pawl.runtime.system import System
from pawl.storage.files import write_atomically
from pawl.workspace.documents import ConfigError
from pawl.workspace.model import Workspace, WorkspaceError

_HEADING = "# yaml-language-server: $schema=../.pawl/schemas/golden-set.json\ncases:\n"
_NUMBER = re.compile(r"(?<![\w.,-])\d+(?:[.,]\d+)*(?![\w-])")
_MAX_FACTS, _SPARE_STEPS, _LONGEST_PINNED = 5, 2, 80

_AREA_CODES = (202, 212, 213, 312, 415, 503, 617, 702, 713, 808)
_NAME_WORD = re.compile(r"[\u3400-\u9fff]|[^\W_\u3400-\u9fff]+")
_DIGITS_AS_LETTERS = str.maketrans("0123456789", "jabcdefghi")
_CHINESE_LETTERS = "赵甲乙钱丙丁孙戊己李庚辛周壬癸吴子丑郑寅卯冯辰巳陈午未褚申酉卫戌亥"


class AddedCase(Frozen):
    """Where a new test case was written, with warnings about what it cannot reproduce."""

    name: str
    file: str
    line: int
    warnings: list[str]


def add_case(system: System, caller: User, run_id: str, set_name: str, name: str | None = None) -> AddedCase:
    """Append to a golden set a case that expects what a run did, and record the export."""
    system.access.require(caller, "manage agents")
    workspace, recording = system.workspace, read_recording(system.gateway, caller, run_id, real=True)
    require_agent(workspace, recording.run.created.agent)
    stem = find_sets(system.root, []).get(set_name) or system.root / EVALS / inputs.name("set", set_name)
    others = choose_sets(workspace, [set_name])[0].cases if files_of(stem) else ()

    real = {placeholder: value for values in recording.values.values() for placeholder, value in values.items()}
    masked = _case_of(recording, workspace)
    name_words: dict[str, str] = {}
    made_up = {
        placeholder: fake_value(placeholder, real.get(plain_placeholder(placeholder)), workspace, name_words)
        for placeholder in sorted(placeholders_in(masked))
    }
    case = restore(masked, made_up)
    known = {
        str(real[placeholder].typed): value.normal for placeholder, value in made_up.items() if placeholder in real
    }
    case["user"]["attributes"] = {
        key: known.get(value) or system.gateway.scanner.redact(value)
        for key, value in recording.run.user.attributes.items()
    }
    title = " ".join((inputs.text("name", name, 200) if name else case["input"][:80]).split())
    if not name and any(located.case.title == title for located in others):
        title += f" ({len(others) + 1})"

    path = next((path for path in files_of(stem) if path.suffix.lower() in (".yaml", ".yml")), Path(f"{stem}.yaml"))
    before = path.read_bytes() if path.exists() else None
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, [_appended(read_text(path) if before else _HEADING, {"name": title, **case})], mode=0o644)
    errors: list[ConfigError] = []
    golden = load_set(workspace, set_name, stem, errors)
    if errors:
        if before is None:
            path.unlink()
        else:
            write_atomically(path, [before], mode=0o644)
        raise WorkspaceError(
            [ConfigError(each.file, each.line, f"the case was not added. {each.message}") for each in errors]
        )
    copied = AuditRead(action="export", query={"run": run_id, "golden_set": set_name}, by=caller.id)
    system.database.write(lambda transaction: system.gateway.administer(transaction, caller, copied))
    located = next(located for located in golden.cases if located.case.title == title)
    return AddedCase(
        name=title, file=located.file, line=located.line, warnings=list(_warnings(system.gateway, recording, made_up))
    )


def _case_of(recording: Recording, workspace: Workspace) -> JsonObject:
    """Build a test case, still with placeholders, from a recorded run. Every key is set, so no default can alter it."""
    run, calls = recording.run, [chosen.call for chosen in recording.calls]
    created, every_call = run.created, [call for _, call in recording.every_call()]
    admitted = [call for call in calls if call.verdict != "denied"]
    arguments: dict[str, list[JsonObject]] = {}
    for call in admitted:
        if (pinned := _pinned_arguments(call)) and pinned not in arguments.get(call.tool, ()):
            arguments.setdefault(call.tool, []).append(pinned)
    results = [declared for call in every_call if (declared := _declared(call))]
    effects = [tool.name for tool in workspace.named(created.tools) if tool.effect != "read" and not tool.agent]
    ending = run.ending if ended_by_itself(run) else None
    whitelist = {tool.name for tool in workspace.named(workspace.agents[created.agent].whitelist)}
    return {
        "notes": f"From {run.id}.",
        "agent": created.agent,
        "input": created.input,
        "context": list(created.context),
        "history": [{"input": asked, "answer": answer} for asked, answer in created.history],
        "user": {"roles": list(run.user.roles)},
        "now": run.created_at.isoformat(timespec="seconds"),
        "offered": [name for name in created.tools if name in whitelist] if whitelist - set(created.tools) else None,
        "results": sorted(results, key=lambda declared: -len(declared["arguments"])),  # the first that fits is used
        "reject": sorted({call.tool for call in every_call if call.verdict in ("rejected", "expired")}),
        "replies": [call.result for call in every_call if call.question and call.result and not call.child],
        "tools": list(dict.fromkeys(call.tool for call in admitted)),
        "arguments": {tool: each if len(each) > 1 else each[0] for tool, each in arguments.items()},
        "forbidden_tools": [name for name in effects if all(call.tool != name for call in every_call)],
        "facts": _facts(to_text(ending.output), results, created.input) if ending and ending.output else [],
        "forbidden_facts": [],
        "max_steps": sum(len(each.steps) for each in recording.runs.values()) + _SPARE_STEPS,
        "status": ending.status if ending else "any",
    }


def _pinned_arguments(call: Call) -> JsonObject:
    """Return the arguments that a test case should expect: all but prose, which no model writes the same way twice."""
    return _without_prose(
        {name: call.proposed[name] if call.edited else call.arguments.get(name) for name in call.proposed}
    )


def _without_prose(arguments: JsonObject) -> JsonObject:
    pinned = {name: _without_prose(value) if isinstance(value, dict) else value for name, value in arguments.items()}
    return {name: value for name, value in pinned.items() if value not in ({}, None) and not _is_prose(value)}


def _is_prose(value: Json) -> bool:
    if isinstance(value, list | dict):
        return any(map(_is_prose, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and (len(value) > _LONGEST_PINNED or re.search(r"\s|[，。]", value) is not None)


def _declared(call: Call) -> JsonObject | None:
    """Describe a call's recorded outcome as an entry of a case's `results`."""
    if call.started is None or (outcome := outcome_of(call)) is None:
        return None
    reported = {"result": outcome.result} if outcome.status == "ok" else {"error": outcome.error or "It failed."}
    return {"tool": call.tool, "arguments": _pinned_arguments(call), **reported}


def _facts(answer: str, results: list[JsonObject], task: str) -> list[str]:
    """List the numbers and placeholders that a run's answer took from tool results, for a test case to expect."""
    given = to_text([declared.get("result") for declared in results])
    numbers = [each for each in _NUMBER.findall(answer) if states(given, each) and not states(task, each)]
    return list(dict.fromkeys([*numbers, *sorted(placeholders_in(answer) & placeholders_in(given))]))[:_MAX_FACTS]


def _appended(text: str, case: JsonObject) -> bytes:
    """Append a case to a YAML file's text without reformatting what is there.

    Unless the file ends with its list of cases, the case goes into a new document.
    """
    yaml, written = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width, yaml.representer.sort_base_mapping_type_on_output = None, 4096, False
    yaml.representer.ignore_aliases = lambda _: True
    yaml.dump([{key: value for key, value in case.items() if value is not None}], written)
    last = next(reversed(list(YAML(typ="safe", pure=True).compose_all(text))), None)
    if isinstance(last, MappingNode) and last.value and last.value[-1][0].value == "cases":
        last = last.value[-1][1]
    is_open = isinstance(last, SequenceNode) and not last.flow_style
    item = textwrap.indent(written.getvalue(), " " * (last.start_mark.column if is_open and last else 2))
    more = item if text == _HEADING else f"\n{item}" if is_open else f"---\ncases:\n{item}"
    if not text.endswith("\n"):
        more = f"\n{more}"
    return (text + (more.replace("\n", "\r\n") if "\r\n" in text else more)).encode()


def _is_detected(detector: Detector, placeholder: str, value: Value) -> bool:
    """Tell whether masking will detect a test case's fake value. Names always pass, being found by field or context."""
    return parse_placeholder(placeholder).kind == "name" or bool(detector.find(value.normal))


def _warnings(gateway: Gateway, recording: Recording, made_up: dict[str, Value]) -> Iterator[str]:
    run, detector = recording.run, gateway.scanner.detector()
    if not (run.ending and run.ending.reason == "answered"):
        yield f"The run gave no answer of its own: it is {run.status}. Write into the case what should have happened."
    if any(call.edited for _, call in recording.every_call()):
        yield "An approver edited a call. The case expects it as the agent asked for it."
    if run.created.inherited and run.created.inherited.trusted:
        yield "A case does not carry trust over from earlier answers, so a rule on trusted() may deny its calls."
    if recording.supervised and any(call.verdict in ("rejected", "expired") for _, call in recording.every_call()):
        yield "A call was refused under a switch, and no case has one. If policy allows it, forbid it or give a result."
    if exceeds(classification := highest(each.classification for each in recording.runs.values()), "internal"):
        yield f"The run is {classification}, and the case holds its results."
    missed = {
        parse_placeholder(placeholder).kind
        for placeholder, value in made_up.items()
        if not _is_detected(detector, placeholder, value)
    }
    if missed:
        kinds = ", ".join(sorted(missed))
        yield f"These are made up too, but are masked only where a tool's file names their field: {kinds}."


def _card(number: int) -> str:
    return (body := f"400000{number:09}") + luhn.calc_check_digit(body)


def _iban(number: int) -> str:
    return f"GB{iban.calc_check_digits('GB00' + (body := f'TEST{number:014}'))}{body}"


def _resident_id(number: int) -> str:
    return (body := f"110101{1900 + number // 1000}0101{number % 1000:03}") + ric.calc_check_digit(body + "0")


_MAKERS: dict[str, Callable[[int], str]] = {
    "phone": lambda number: f"+1{_AREA_CODES[number // 100 % 10] + number // 1000}55501{number % 100:02}",
    "card": _card,
    "iban": _iban,
    "resident_id": _resident_id,
    "ssn": lambda number: f"899-{99 - number // 9000:02}-{number % 9000 + 1:04}",
    "secret": lambda number: f"sk-MadeUp0For0A0Test0Case0{number:08}",
}


def fake_value(
    placeholder: str, real: Value | None, workspace: Workspace, name_words: dict[str, str] | None = None
) -> Value:
    """Make up a value for a placeholder, which masking will treat as it did the real one.

    The value keeps the shape of `real`, and any part that appears in the workspace's files. `name_words` maps each word
    of a name to its replacement, so that a full name and its parts still agree.
    """
    kind, number, _ = parse_placeholder(placeholder)
    typed, is_number = str(real.typed) if real else "", real is not None and not isinstance(real.typed, str)
    patterns = " ".join(own.pattern for own in workspace.settings.masking.patterns if own.kind == kind)
    if kind == "email":
        domain = typed.rpartition("@")[2].lower()
        named = "." in domain and re.search(
            rf"(?<![\w.-]){re.escape(domain)}(?![\w.-])", workspace.policy_snapshot.body
        )
        text = f"made.up.{number}@{domain if named else 'example.com'}"
    elif kind == "name" and kind in workspace.unrestricted and real and real.unrestricted and _NAME_WORD.search(typed):
        text = _made_up_name(typed, {} if name_words is None else name_words, workspace)
    elif kind == "address" and not (is_number or patterns):
        text = f"{number} Example Street"
    elif kind == "phone" and is_number:
        text = f"1700000{number:04}"
    elif kind in _MAKERS:
        text = _MAKERS[kind](number)
    elif is_number:
        text = str(10 ** max(len(typed) - 1, 4) + number)
    elif patterns and real:
        text = _shaped_like(typed, patterns, number)
    else:
        text = f"{kind.title()}-{number}"
    return Value(int(text) if is_number and text.isdigit() else text, text)


def _made_up_name(real: str, name_words: dict[str, str], workspace: Workspace) -> str:
    """Replace each word of a name with a made-up one, unless a rule or a tool's schema mentions it."""
    spelt_out = [workspace.policy_snapshot.body, *(each.body for each in workspace.tool_snapshots.values())]
    if any(re.search(rf"""['"]{re.escape(real)}\\?['"]""", body) for body in spelt_out):
        return real

    def made_up(word: re.Match[str]) -> str:
        number = str(len(name_words) + 1)
        if word[0].upper() == word[0].lower():
            return name_words.setdefault(word[0], _CHINESE_LETTERS[len(name_words) % len(_CHINESE_LETTERS)])
        return name_words.setdefault(word[0].casefold(), f"Madeup{number.translate(_DIGITS_AS_LETTERS)}")

    return _NAME_WORD.sub(made_up, real)


def _shaped_like(real: str, patterns: str, number: int) -> str:
    def letters(word: re.Match[str]) -> str:
        is_literal = re.search(rf"(?:\\b|(?<![^\W\d_])(?<![\\\[-])){word[0]}(?![^\W\d_]|\]|-[^\W\d_]\])", patterns)
        return word[0] if is_literal else "".join("X" if letter.isupper() else "x" for letter in word[0])

    digits = iter(str(number).zfill(sum(map(str.isdecimal, real))))
    return re.sub(r"\d", lambda _: next(digits), re.sub(r"[^\W\d_]+", letters, real))
