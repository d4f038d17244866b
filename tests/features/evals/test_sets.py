"""Reading golden sets."""

import json
from dataclasses import replace

import pytest

from pawl.features.admin.service import check_golden_sets
from pawl.features.evals.selection import choose_sets
from pawl.workspace.loader import load_workspace
from tests.support.bench import Bench
from tests.support.model_server import ModelServer

YAML = """\
- name: Small, plain
  input: "Refund order 7.\\nThanks, ${USER}"
  tools: [lookup, refund]
  arguments: {refund: {amount: 50, to: {$contains: Zoë}}}
  facts: [50, "1,200", [done, sent]]
  max_steps: 3
- {input: 退款, forbidden_tools: refund, status: any, results: [{tool: lookup, error: Down.}]}
"""
LINES = [
    {
        "input": "Refund order 7.\nThanks, ${USER}",
        "name": "Small, plain",
        "tools": ["lookup", "refund"],
        "arguments": {"refund": {"to": {"$contains": "Zoë"}, "amount": 50}},
        "facts": ["50", "1,200", ["done", "sent"]],
        "max_steps": 3,
        "rubric": None,
    },
    {"input": "退款", "forbidden_tools": "refund", "status": "any", "results": [{"tool": "lookup", "error": "Down."}]},
]
CSV = """\
name,input,tools,arguments.refund.amount,arguments.refund.to.$contains,facts,max_steps,forbidden_tools,status,results
"Small, plain","Refund order 7.
Thanks, ${USER}","lookup, refund",50,Zoë,"50; 1,200; done|sent",3
,退款,,,,,,refund,any,"[{""tool"": ""lookup"", ""error"": ""Down.""}]"
"""
EXCEL = """\
Our cases;;
;;
Name;Input ;Tools;arguments.refund.amount;arguments.refund.to.$contains;Facts;Max steps;Forbidden tools;Status;Results;
Small, plain;"Refund order 7.
Thanks, ${USER}";lookup refund;50;Zoë;"50
1,200
done | sent";3.0;;;;
;;;;;;;;;;
;退款;;;;;;refund;ANY;"[{""tool"": ""lookup"", ""error"": ""Down.""}]";
""".replace("\n", "\r\n")


@pytest.fixture(scope="module")
def definitions(tmp_path_factory):
    with ModelServer() as server:
        return load_workspace(Bench(tmp_path_factory.mktemp("workspace"), server, server).write())


@pytest.fixture
def written(definitions, tmp_path):
    def write(**files):
        (tmp_path / "evals").mkdir()
        for name, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            (tmp_path / "evals" / name.replace("_", ".")).write_bytes(data)
        return replace(definitions, root=tmp_path)

    return write


def test_every_format_gives_the_same_cases(written):
    lines = "\r\n\r\n".join(map(json.dumps, LINES))
    workspace = written(
        a_yaml=YAML,
        b_jsonl=lines.encode("utf-8-sig"),
        c_csv=CSV,
        d_CSV=EXCEL.encode("utf-8-sig"),
        e_csv=EXCEL.encode("utf-16"),
    )

    first, *others = sets = choose_sets(workspace, [])

    case = first.cases[0].case
    assert (case.input, case.agent) == ("Refund order 7.\nThanks, ${USER}", ("support",))
    assert case.facts == (("50",), ("1,200",), ("done", "sent"))
    assert [golden.digest for golden in others] == [first.digest] * 4
    assert [[placed.line for placed in golden.cases] for golden in sets] == [[1, 7], [1, 3], [2, 4], [4, 9], [4, 9]]


def test_rows_take_the_defaults_of_the_yaml_file_beside_them(written):
    head = "tolerance: 0.1\ndefaults: {max_steps: 9, results: [{tool: lookup, result: 1}]}"

    [golden] = choose_sets(written(a_yaml=head, a_csv=CSV), [])

    assert ([placed.case.max_steps for placed in golden.cases], golden.tolerance) == ([3, 9], 0.1)
    assert [declared.error for declared in golden.cases[1].case.results] == ["Down.", None]


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("a_yaml", "- input: a\n  forbidden_tools: [refnud]", "2: forbidden_tools: unknown tool 'refnud'. Did you"),
        ("a_yaml", "defaults:\n  agent: suport\ncases: [{input: a}]", "2: defaults.agent: unknown agent"),
        ("a_yaml", "- input: a\n- input: a", "2: name: the case at evals/a.yaml:1 has the same name"),
        ("a_yaml", "- {input: a, tools: note, forbidden_tools: note}", "1: forbidden_tools: 'note' is both"),
        ("a_yaml", "- input: a\n  results: [{tool: note}]", "2: results: give either a 'result' or an 'error'"),
        ("a_yaml", "- input: a\n  rubric: Kind.\n  judge: big", "3: judge: unknown model 'big'"),
        ("a_yaml", "- input: a\n  facts: ['']", "2: facts: this is blank"),
        ("a_yaml", "- input: a\n  arguments: {note: {text: {$contains: []}}}", "2: arguments.note.text: $contains"),
        ("a_yaml", "- just text", "1: this should be a mapping"),
        ("a_yaml", "cases: []", "1: this set has no cases"),
        ("a_jsonl", '{"input": "a"}\n\n{"input": "b",}', "3: this line is not one whole JSON value"),
        ("a_jsonl", '{"input": "a"}\nnull', "2: this line is not a case"),
        ("a_jsonl", '{"input": "a", "facts": "b", "facts": "c"}', "1: this line is not one whole JSON value: a key"),
        ("a_jsonl", "[" * 100_000, "1: this line is not one whole JSON value: it is nested"),
        ("a_csv", "input,fcts\na,b", "2: fcts: unknown key. Did you mean 'facts'?"),
        ("a_csv", 'input,facts\n"a\nb",c\nd,1,200', "4: cell 3 has no heading"),
        ("a_csv", 'input,facts\na,b\n"c,d\ne,f', "3: not valid CSV"),
        ("a_csv", "task,facts\na,b", "1: no column is named 'input'"),
        ("a_csv", "input\na\nZoë".encode("cp1252"), "3: this is not UTF-8"),
        ("a_xlsx", b"PK", "1: this file is not read as a golden set"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_names_its_file_and_line(written, name, content, fault):
    [found] = check_golden_sets(written(**{name: content}))

    assert str(found).startswith(f"evals/{name.replace('_', '.')}:{fault}")
