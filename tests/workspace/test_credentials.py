"""Credentials are read from the environment or from files, and appear in no snapshot, prompt or fault."""

import os

import pytest

from pawl.tools.http.config import Http
from pawl.workspace.credentials import keys_among
from pawl.workspace.loader import load_settings, load_workspace
from tests.workspace.test_loader import AGENT, HTTP, POLICY, TOOL, changed, faults, write

SECRET = "Hunter2-0123456789"


def with_http(more):
    return changed(TOOL, HTTP, f'http: {{url: "http://127.0.0.1:9001/refund", {more}}}')


def kept(workspace):
    return " ".join(snapshot.body for snapshot in workspace.snapshots)


@pytest.mark.parametrize("content", [f"{SECRET}\n".encode(), f"\ufeff{SECRET}\r\n".encode(), SECRET.encode("utf-16")])
def test_a_file_is_read_as_people_save_it_and_is_a_credential_under_any_header(tmp_path, content):
    files = with_http('headers: {X-Odd: "v1 ${file:.secrets/a}", X-Text: "$${file:a}"}') | {".secrets/a": content}
    workspace = load_workspace(write(tmp_path, files))

    http = workspace.tools["refund"].config_as(Http)
    assert (http.headers, http.credentials) == ({"X-Odd": f"v1 {SECRET}", "X-Text": "${file:a}"}, {SECRET})
    assert "${file:.secrets/a}" in kept(workspace)
    assert (SECRET in kept(workspace), workspace.warnings) == (False, ())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "there is no file key"),
        (os.mkfifo, "there is no file key"),
        (lambda path: path.write_text("\n"), "is empty"),
        (lambda path: path.write_bytes(b"\x80"), "is not text"),
        (lambda path: path.write_text("x" * 70_000), "larger than 64 KiB"),
    ],
)
def test_an_unusable_file_is_a_fault_that_leaves_the_rest_of_the_settings(tmp_path, make, message):
    make(tmp_path / "key")
    [fault] = faults(tmp_path, changed("pawl.yaml", "calling: native", 'api_key: "${file:key}"'))

    assert fault.startswith("pawl.yaml:3: ")
    assert message in fault
    assert list(load_settings(tmp_path).broken) == ["models"]


@pytest.mark.parametrize(
    "section",
    [
        f'http: {{url: "http://a.test/refund", headers: {{Authorization: "Bearer {SECRET}"}}}}',
        f'http: {{url: "http://a.test/refund", headers: {{Cookie: "a=${{HOME}}; session={SECRET}"}}}}',
        f'http: {{url: "http://a.test/refund", headers: {{X-Api-Key: "${{HOME:-{SECRET}}}"}}}}',
        f'http: {{url: "http://ann:{SECRET}@a.test/refund"}}',
        f'http: {{url: "http://a.test/refund?v=2&apiKey={SECRET}"}}',
        f'http: {{url: "http://hooks.a.test/refund/{SECRET}abc"}}',
        f'sql: {{url: "postgresql://ann:a/#{SECRET}@a.test/refund", statement: SELECT 1}}',
        f'sql: {{url: "${{UNSET_IN_TESTS:-postgresql://a.test/refund?password={SECRET}}}", statement: SELECT 1}}',
    ],
)
def test_a_credential_that_is_written_out_is_warned_of_and_not_kept(tmp_path, section):
    workspace = load_workspace(write(tmp_path, changed(TOOL, HTTP, section)))

    [warning] = map(str, workspace.warnings)
    assert warning.startswith(f"{TOOL}:5: ")
    assert SECRET not in kept(workspace) + warning
    assert "a.test/refund" in kept(workspace)


@pytest.mark.parametrize("reference", ["${CRM_TOKEN}", "${file:key}", "${BILLING}"])
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        (TOOL, "Refund an order", "Use %s"),
        (TOOL, "{type: string}", '{type: string, default: "%s"}'),
        (AGENT, "Be brief.", "Say %s."),
        (POLICY, "args.amount > 100", "args.to == '%s'"),
    ],
)
def test_a_credential_cannot_be_filled_into_text(tmp_path, monkeypatch, reference, name, old, new):
    monkeypatch.setenv("CRM_TOKEN", "another")
    monkeypatch.setenv("BILLING", SECRET)
    user = '{name: b, effect: read, http: {url: "http://a.test", headers: {Authorization: "Bearer ${BILLING}"}}}'
    [fault] = faults(tmp_path, changed(name, old, new % reference) | {"key": "a third", "tools/b.yaml": user})

    assert fault.startswith(name)
    assert f"{reference} is taken for a credential" in fault


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        (TOOL, "10s", "${VALUE}"),
        (TOOL, "effect: write", "effect: ${VALUE}"),
        (AGENT, "[refund]", '["${VALUE}"]'),
        ("pawl.yaml", "version: 1", "timezone: ${VALUE}"),
        ("pawl.yaml", "version: 1", f"database: !{SECRET}"),
        ("pawl.yaml", "version: 1", f"database: *{SECRET}"),
    ],
)
def test_a_fault_does_not_show_the_value(tmp_path, monkeypatch, name, old, new):
    monkeypatch.setenv("VALUE", SECRET)
    [fault] = faults(tmp_path, changed(name, old, new))

    assert SECRET.lower() not in fault.lower()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('hosts: ["https://a.test/"]', "not a host"),
        ('hosts: ["*.a.test"]', "not a host"),
        ('hosts: ["a.test:99999"]', "not a host"),
        ("networks: [10.1.2.3/8]", "not a network"),
    ],
)
def test_hosts_and_networks_are_checked(tmp_path, keys, message):
    [fault] = faults(tmp_path, with_http(keys))

    assert message in fault


def test_a_key_is_known_by_its_form_and_an_id_is_not_taken_for_one():
    opaque = "5f4e" * 8
    keys = [("X-Odd", opaque), ("appid", opaque), ("app_id", opaque), ("code", "aB3dE/fG5hI+jK7lM9nO1pQ/rS2tU4vW==")]
    others = [
        *((name, opaque) for name in ("X-Account-Id", "spreadsheetId", "AccountSid", "ref")),
        ("Accept", "application/vnd.github.v3.raw+json"),
        ("folder", "reports/2026/quarterly/finance-team"),
        ("fields", "customer.billing_address.line1.text"),
    ]

    assert [pair for pair in keys + others if keys_among([pair])] == keys
