"""Every fault in a workspace is reported at once, with its file, its line and what to do."""

import codecs
import textwrap

import pytest

from pawl.domain.schemas import Schema
from pawl.features.admin.editor_schemas import editor_schemas
from pawl.tools.http.config import Http
from pawl.workspace.documents import read_documents
from pawl.workspace.loader import load_settings, load_workspace
from pawl.workspace.model import WorkspaceError

SOUND = {
    "pawl.yaml": """\
version: 1
models:
  default: {base_url: "http://127.0.0.1:8000/v1", model: Qwen/Qwen3-8B, calling: native}
""",
    "tools/refund.yaml": """\
name: refund
description: Refund an order (退款).
effect: write
parameters: {type: object, properties: {amount: {type: number}, to: {type: string}}, required: [amount]}
http: {method: POST, url: "http://127.0.0.1:9001/refund"}
timeout: 10s
idempotent: false
reveal: [to]
""",
    "agents/support.yaml": """\
name: support
instructions: |
  Help the customer.
  Be brief.
tools: [refund]
delegates: []
limits: {max_steps: 15, timeout: 10m}
""",
    "policies/refunds.yaml": """\
rules:
  - {id: reads, effects: [read], decision: allow}
  - id: large
    tools: [refund]
    when: args.amount > 100
    decision: approve
    approval: {role: approver, count: 2, expires: 4h}
""",
}


def write(root, files=None, encode=str.encode):
    for name, text in (SOUND | (files or {})).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else encode(text))
    return root


def changed(name, old, new):
    assert old in SOUND[name]
    return {name: SOUND[name].replace(old, new)}


def faults(root, files):
    with pytest.raises(WorkspaceError) as caught:
        load_workspace(write(root, files))
    return [str(fault) for fault in caught.value.errors]


def meaning(workspace):
    return workspace.settings, workspace.agents, workspace.tools, workspace.rules


TOOL, AGENT, POLICY = "tools/refund.yaml", "agents/support.yaml", "policies/refunds.yaml"
HTTP = 'http: {method: POST, url: "http://127.0.0.1:9001/refund"}'
SQL = 'sql: {{url: "sqlite:///orders.db", statement: "DELETE FROM t WHERE {}"}}'


@pytest.mark.parametrize(
    ("name", "old", "new", "line", "message"),
    [
        (TOOL, "timeout:", "timeot:", 6, "unknown key. Did you mean 'timeout'?"),
        (TOOL, "10s", "10 parsecs", 6, "not a duration. Write it like"),
        (TOOL, "effect: write", "effect: wirte", 3, "Write 'read', 'write', 'send' or 'delete'"),
        (TOOL, "effect: write\n", "", 1, "effect: this key is required"),
        (TOOL, "type: number", "type: float", 4, "The types are string, number"),
        (TOOL, "9001/refund", "9001/{order}", 5, "'order' is not among the parameters"),
        (TOOL, "127.0.0.1:9001", "{to}", 5, "cannot choose the host"),
        (TOOL, "/refund", "/${UNSET_IN_TESTS}", 5, "UNSET_IN_TESTS is not set"),
        (TOOL, "idempotent: false", "fallback: refund", 7, "only a read may have a fallback"),
        (TOOL, "reveal: [to]", "bind: {to: user.name}", 8, "Use user.id"),
        (TOOL, "{type: number}", "{type: number, maximun: 100}", 4, "would check nothing. Did you mean 'maximum'?"),
        (TOOL, "required: [amount]", "order: {type: integer}", 4, "put it under 'properties'"),
        (TOOL, "required: [amount]", "required: [amont]", 4, "Did you mean 'amount'?"),
        (TOOL, HTTP, "sql: {url: orders.db, statement: SELECT 1}", 5, "not a database URL"),
        (TOOL, HTTP, SQL.format("a LIKE '%:to%'"), 5, "inside quotes"),
        (TOOL, HTTP, SQL.format("a = :amount") + "\nbind: {to: user.id}", 6, "everyone's rows"),
        (POLICY, "args.amount > 100", "user.role == 'user.x'", 5, "Did you mean 'roles'?"),
        (AGENT, "[refund]", "[refnud]", 5, "unknown tool 'refnud'. Did you mean 'refund'?"),
        (AGENT, "max_steps", "max_step", 7, "Did you mean 'max_steps'?"),
        (AGENT, "delegates: []", "model: large", 6, "unknown model 'large'"),
        (AGENT, "delegates: []", "answer: {requires: [lookup]}", 6, "not among the agent's tools"),
        (POLICY, "args.amount", "arg.amount", 5, "Did you mean 'args'?"),
        (POLICY, "args.amount > 100", "", 5, "this is blank"),
        (POLICY, "args.amount > 100", "!has(args.to)", 5, "Put the whole value in quotes"),
        (POLICY, "[refund]", "[]", 4, "the list is empty"),
        (POLICY, "count: 2", "cuont: 2", 7, "Did you mean 'count'?"),
        (POLICY, "count: 2", "count: 0", 7, "greater than or equal to 1"),
        (POLICY, "decision: approve", "decision: allow", 7, "nobody is asked"),
        (POLICY, "id: large", "id: reads", 3, "already defined at policies/refunds.yaml:2"),
        (
            POLICY,
            "    decision: approve\n",
            "    decision: deny\n    decision: approve\n",
            7,
            "already given on line 6",
        ),
        (POLICY, "tools: [refund]", "tools:\xa0[refund]", 4, "no-break space"),
        (POLICY, SOUND[POLICY], "", 1, "this file is empty"),
        (POLICY, "    tools:", "\ttools:", 4, "Use spaces"),
        ("pawl.yaml", "version: 1", "timezone: Shanghai", 1, "Did you mean 'Asia/Shanghai'?"),
        ("pawl.yaml", "calling: native", "calling: native, fallback: default", 3, "circle"),
        ("pawl.yaml", "calling: native", "temprature: 1", 3, "Did you mean 'temperature'?"),
        ("pawl.yaml", "version: 1", "retention: 90", 1, "Write it like 90d"),
        ("pawl.yaml", "version: 1", "database: mysql://db", 1, "not a postgresql:// URL"),
    ],
)
def test_a_fault_names_its_file_its_line_and_the_remedy(tmp_path, name, old, new, line, message):
    [fault] = faults(tmp_path, changed(name, old, new))

    assert fault.startswith(f"{name}:{line}: ")
    assert message in fault


def test_all_faults_are_reported_together_and_none_causes_another(tmp_path):
    files = changed(TOOL, "10s", "soon") | changed(AGENT, "15", "many") | changed(POLICY, "[read]", "[raed]")
    files[POLICY] = files[POLICY].replace("[refund]", "[refnd]")

    assert [fault.split(": ")[0] for fault in faults(tmp_path, files)] == [
        f"{AGENT}:7",
        f"{POLICY}:2",
        f"{POLICY}:4",
        f"{TOOL}:6",
    ]


def test_a_file_that_cannot_be_parsed_does_not_make_its_tools_unknown(tmp_path):
    [fault] = faults(tmp_path, changed(TOOL, "[to]", "[to"))

    assert fault.startswith(TOOL)


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: f"\n# a note\n---\n{text}\n---\n".encode(),
        lambda text: text.replace(": write", ": Write").replace("POST", "post").replace("4h", "4 H").encode(),
        lambda text: text.replace("[refund]", "refund").replace("10m", "600").encode(),
    ],
    ids=["bom", "crlf", "utf-16", "markers", "case", "shorthand"],
)
def test_files_as_people_save_them_mean_the_same(tmp_path, encode):
    assert meaning(load_workspace(write(tmp_path / "a", encode=encode))) == meaning(
        load_workspace(write(tmp_path / "b"))
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name: 退款".encode("gb18030"), "Save the file as UTF-8"),
        ("a: &a [*a]", "exceeds"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "exceeds"),
        ("[" * 5000, "nested"),
        ("#" * (2**21 + 1), "larger than 2 MiB"),
        ("just some words", "should be a mapping"),
        ("name: a\0", "control character"),
        ("name: !!python/object/apply:os.getpid []", "should be text"),
    ],
    ids=["encoding", "cycle", "aliases", "depth", "size", "prose", "nul", "python-tag"],
)
def test_a_hostile_or_mistaken_file_is_refused_plainly(tmp_path, content, message):
    assert any(
        fault.startswith("tools/x.yaml:") and message in fault for fault in faults(tmp_path, {"tools/x.yaml": content})
    )


def test_a_misnamed_policy_file_is_a_fault_because_its_denials_would_be_lost(tmp_path):
    assert "Rename it to .yaml" in faults(tmp_path, {"policies/deny.yaml.txt": "rules: []"})[0]


def test_lists_subfolders_merge_keys_and_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("CRM", "http://127.0.0.1:7")
    more = """
        - &read {name: a, effect: read, http: {url: "${CRM}/a"}, description: "$${KEPT} ${MISSING:-on 2026-11-01}"}
        - {<<: *read, name: b}
    """
    tools = load_workspace(write(tmp_path, {"tools/crm/More.YML": textwrap.dedent(more)})).tools

    assert (tools["b"].config_as(Http).url, tools["b"].description) == ("http://127.0.0.1:7/a", "${KEPT} on 2026-11-01")


def test_a_python_tools_schema_comes_from_its_signature_and_its_version_from_its_code(tmp_path):
    files = {"tools/add.yaml": "{name: add, effect: read, python: 'tools/add.py:add'}"}
    source = 'def add(a: int, b: int = 1) -> int:\n    "Add."\n    return a + b\n'
    before = load_workspace(write(tmp_path, files | {"tools/add.py": source}))
    after = load_workspace(write(tmp_path, files | {"tools/add.py": source.replace("+", "-")}))

    assert (before.tools["add"].description, before.tools["add"].parameters["required"]) == ("Add.", ["a"])
    assert before.tool_snapshots["add"].version != after.tool_snapshots["add"].version


def test_a_tool_that_no_rule_allows_is_a_warning(tmp_path):
    [warning] = load_workspace(write(tmp_path, {POLICY: "rules: []"})).warnings

    assert str(warning).startswith(f"{AGENT}:5: tools: no rule allows 'refund'")


def test_settings_still_load_without_the_models_key_but_never_with_a_doubtful_database(tmp_path):
    write(tmp_path, changed("pawl.yaml", "calling: native", 'api_key: "${UNSET_IN_TESTS}"'))
    assert list(load_settings(tmp_path).broken) == ["models"]

    for line in ("database: ${UNSET_IN_TESTS}", "databse: postgresql://db", "database: [oops"):
        with pytest.raises(WorkspaceError):
            load_settings(write(tmp_path, changed("pawl.yaml", "version: 1", line)))


@pytest.mark.parametrize(
    ("name", "kind"), [("pawl.yaml", "pawl"), (TOOL, "tool"), (AGENT, "agent"), (POLICY, "policy")]
)
def test_the_editors_schemas_accept_sound_files_and_refuse_unknown_keys(tmp_path, name, kind):
    [document] = read_documents(tmp_path, write(tmp_path) / name)
    schema = Schema(editor_schemas()[kind])

    assert schema.problems(document.written) == []
    assert schema.problems(document.written | {"surprise": 1})
