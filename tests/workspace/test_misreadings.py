"""A YAML file means what was written, or is refused with its line."""

from pathlib import Path

import pytest

from pawl.workspace.documents import UnreadableFile, read_documents


def read(text):
    [document] = read_documents(Path(), Path("file.yaml"), f"first: 1\n{text}\n")
    return {key: value for key, value in document.value.items() if key != "first"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("when: ! (args.amount > 100)", "as a tag"),
        ("when: ! has(args.to)", "as a tag"),
        ("when: !!(args.a) == args.b", "as a tag"),
        ("rule: {when: ! true}", "as a tag"),
        ("when: ! [1] == args.x", "not valid YAML"),
        ("when: !\n  (args.amount > 100)", "as a tag"),
        ("when: ! 'args.ok'", "as a tag"),
        ("data: !!binary aGk=", "as a tag"),
        ("reason: &more is needed", "as an anchor"),
        ("password: &secret", "as an anchor"),
        ("password: &abc def", "as an anchor"),
        ("password: *secret", "as an alias"),
        ("reason: See ticket #42", "as a comment"),
        ("reason: See ticket # 42", "as a comment"),
        ("arguments: {name: Room #4\n}", "as a comment"),
        ("arguments: {channel: #support\n}", "as a comment"),
        ("password: #secret", "as a comment"),
        ("default: Join #support", "as a comment"),
        ("when: && args.b", "as an anchor"),
        ("when: args.note == 'order #42'", "as a comment"),
        *(
            (f"enum: [{code}]", "as a number")
            for code in ("0123", "089", "0o17", "0x1F", "0b11", "2026_001", "+49", "12E45")
        ),
        *((f"to: {code}", "as a number") for code in ("+4930123456", "5.", "00.5", ".inf")),
        ("above: 0100", "as a number"),
        ("id: 1834567890123456789.0", "too many digits"),
        ("above: 0.1234567890123456789", "too many digits"),
        ("above: 1e-999", "too many digits"),
        ("arguments: {text: Hello, world}", "at a comma"),
        ("arguments: {amount: 1,000}", "at a comma"),
        (r'''when: "args.text.matches(r'\bdrop\b')"''', "Double the backslash"),
        (r'pattern: "\P{Han}"', "Double the backslash"),
        ("when: >\n  args.a // small\n  && args.b", "would hide"),
        ("when: args.a // small\n  && args.b", "would hide"),
        ("first: 2", "already given"),
    ],
)
def test_what_yaml_would_change_is_refused(text, cause):
    with pytest.raises(UnreadableFile, match=cause) as raised:
        read(text)
    assert raised.value.line == 2
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (
            "a: [NO, on, 1:30, 2027-03-01, '0123', !!str 0123]",
            {"a": ["NO", "on", "1:30", "2027-03-01", "0123", "0123"]},
        ),
        ("a: [0, -5, 59.90, 1e-05, 1834567890123456789]", {"a": [0, -5, 59.9, 0.00001, 1834567890123456789]}),
        ("above: 10_000\nmaximum: 1e6\ntemperature: .5", {"above": 10000, "maximum": 1e6, "temperature": 0.5}),
        ("a: &same text\nb: *same\nc: &unused {d: 1}", {"a": "text", "b": "text", "c": {"d": 1}}),
        ("a: b # note\nreason: c  # note\nd: 1 #note\ne: f#g", {"a": "b", "reason": "c", "d": 1, "e": "f#g"}),
        ("effect: write #check\ntools:\n- pay #too", {"effect": "write", "tools": ["pay"]}),
        ("when: a > 1 && b == 'x' #note", {"when": "a > 1 && b == 'x'"}),
        ("price: {input: .15}\namount: 10_000", {"price": {"input": 0.15}, "amount": 10000}),
        ("a: [+5, +0.25, 1e6, 10_000]\ncontext: 32_768", {"a": [5, 0.25, 1e6, 10000], "context": 32768}),
        ("items: {type: integer, enum: [+15, 1_024]}", {"items": {"type": "integer", "enum": [15, 1024]}}),
        ("a: &cap 100\nreason: &why Too large\nwhen: &c a > 1", {"a": 100, "reason": "Too large", "when": "a > 1"}),
        ("timezone: UTC #office\ndatabase: #later", {"timezone": "UTC", "database": None}),
        ("headers:\n  A: Bearer ${NO_SUCH:-a} #rotate", {"headers": {"A": "Bearer a"}}),
        ("models:\n  default:\n    calling: native #fast", {"models": {"default": {"calling": "native"}}}),
        ("a: {b: , c: null}", {"a": {"b": None, "c": None}}),
        ("when: |\n  a // small\n  && b", {"when": "a // small\n&& b\n"}),
        ("when: a == 'http://x'\n  && b // last", {"when": "a == 'http://x' && b // last"}),
        (r'''when: "a.matches(r'\\bdrop')"''', {"when": r"a.matches(r'\bdrop')"}),
        (
            "properties: {code: {type: string, enum: [0123, 1.10, TRUE], default: 0123}}",
            {"properties": {"code": {"type": "string", "enum": ["0123", "1.10", "TRUE"], "default": "0123"}}},
        ),
    ],
)
def test_the_rest_is_read_as_written(text, value):
    assert read(text) == value


def test_an_older_yaml_is_refused_only_where_it_would_change_a_value():
    def read_old(text):
        return read_documents(Path(), Path("file.yaml"), f"%YAML 1.1\n---\n{text}\n---\na: b\n")[0].value

    assert read_old("idempotent: yes") == {"idempotent": True}
    for text in ("arguments: {country: NO}", "at: 1:30", "above: 010"):
        with pytest.raises(UnreadableFile, match="Put it in quotes"):
            read_old(text)
