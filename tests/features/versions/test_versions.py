"""An agent's history, and putting a version back into its file."""

import codecs
import os
import re

import pytest
import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.definitions import store_definitions
from pawl.domain.errors import Conflict, Forbidden, InvalidRequest, NotFound, Unavailable
from pawl.domain.values import to_json
from pawl.features.audit import search
from pawl.features.audit.verification import verify_journal
from pawl.features.versions import restore as restoring
from pawl.features.versions import service as history
from pawl.features.versions.service import snapshot_of
from pawl.workspace.agents import Agent
from pawl.workspace.loader import load_workspace
from tests.console.conftest import site  # noqa: F401
from tests.features.versions.versioning import evaluate, fill, in_file
from tests.support.errors import raises_code
from tests.support.model_server import say
from tests.support.processes import pawl
from tests.support.refusals import refusal

SHARED = """\
# Who answers customers.
- name: spare   # stays
  instructions: "Wait."

- name: support
  # Legal wrote this.
  instructions: |  # and this
    Be brief.

  description: For ${TEAM}  # from outside
  history: 3  # enough
  tools:
  - lookup  # first
  - refund
  limits: {max_steps: 6, timeout: 90s}
# The end.
"""


def keep(bench, **keys):
    snapshot = snapshot_of(Agent.model_validate({"name": "support", "instructions": "Help."} | keys))
    bench.system.database.write(lambda transaction: store_definitions(transaction, [snapshot]))
    return snapshot.version


def restore(bench, version, **options):
    return restoring.restore(bench.system, bench.admin, "support", version, **options)


def test_the_history_has_terms_runs_and_scores_and_shares_only_the_definitions(bench):
    bench.run(say("Hello."), task='"agent":"support","agent_version":"')
    first = in_file(bench)
    bench.agent["instructions"] = "Help the customer.\nBe brief."
    bench.restart()
    stranger = bench.user("zed", "admin", tenant="other")
    bench.run(say("Hi."), user=stranger)
    second = in_file(bench)
    tried = snapshot_of(Agent(**bench.agent, history=2))
    for snapshot, score, user in ((first, 0.5, None), (first, 0.6, None), (tried, 0.9, None), (second, 0.2, stranger)):
        evaluate(bench, snapshot, score, user)
    restore(bench, first.version[:6].upper(), reason="Ask mei@example.com.")
    bench.write = lambda: bench.root
    bench.restart()

    def rows(user):
        items = history.get_history(bench.system.gateway, bench.system.root, user, "support").items
        return [(v.version, len(v.terms), v.in_force, v.in_file, v.runs, [s.score for s in v.scores]) for v in items]

    assert rows(bench.operator) == [
        (tried.version, 0, False, False, 0, [0.9]),
        (second.version, 1, False, False, 0, []),
        (first.version, 2, True, True, 1, [0.6]),
    ]
    assert rows(stranger) == [
        (second.version, 1, False, False, 1, [0.2]),
        (first.version, 2, True, True, 0, []),
        (tried.version, 0, False, False, 0, []),
    ]
    assert history.compare(bench.system.gateway, bench.system.root, stranger, "support", second.version).lines == [
        " name: support",
        "-instructions: |-",
        "-  Help the customer.",
        "-  Be brief.",
        "+instructions: Help the customer.",
        " tools: [lookup, refund, note]",
    ]
    [hit] = search.search_events(
        bench.system.gateway, bench.system.settings, bench.admin, search.Search(type="agent.restored")
    ).items
    assert (hit.payload["replaced"], hit.payload["reason"]) == (second.version, "Ask [EMAIL].")
    assert verify_journal(bench.system, bench.admin).ok
    with raises_code(Forbidden, "default_tenant_only", match="admin of 'default'"):
        restoring.restore(bench.system, stranger, "support", second.version)


def test_restoring_changes_only_the_lines_that_differ(sqlite_bench, monkeypatch):
    bench, file = sqlite_bench, sqlite_bench.root / "agents/support.yaml"
    monkeypatch.setenv("TEAM", "Returns")
    bench.files["agents/support.yaml"] = SHARED
    limits = {"max_steps": 8, "timeout": 90}
    keys = {"instructions": "Say ${HOME}.\n\nBe kind.\n", "tools": ["note"], "limits": limits, "ask_user": True}
    version, never_ran = keep(bench, description="For Returns", **keys), in_file(bench).version
    file.chmod(0o640)

    done = restore(bench, version)

    assert file.read_text() == SHARED.partition("  instructions: |")[0] + (
        "  # and this\n  instructions: |\n    Say $${HOME}.\n\n    Be kind.\n\n"
        "  description: For ${TEAM}  # from outside\n  # enough\n  # first\n  tools: [note]\n"
        "  limits: {max_steps: 8, timeout: 90s}\n  ask_user: true\n# The end.\n"
    )
    assert (in_file(bench).version, done.replaced, done.in_force) == (version, never_ran, False)
    assert ((bench.root / done.kept_at).read_text(), file.stat().st_mode & 0o777) == (SHARED, 0o640)
    assert not restore(bench, version).changed
    assert restore(bench, never_ran).version == in_file(bench).version == never_ran

    with raises_code(Conflict, "version_not_restorable", match=re.escape("reads ${TEAM}")):
        restore(bench, other := keep(bench, description="For Sales"))
    assert in_file(bench).version == never_ran
    assert restore(bench, other, write_out=True).written_out == ["${TEAM}"]


def test_an_edit_of_the_example_is_undone_to_the_byte(sqlite_bench):
    bench = sqlite_bench.use_example("sales")
    versions = {name: snapshot.version for name, snapshot in bench.serve().system.workspace.agent_snapshots.items()}
    edits = {"sales": ("is 8.5%", "never guess them", "6,"), "sales_flow": ("> 5", "month from the task")}

    for agent, parts in edits.items():
        original = (file := bench.root / f"agents/{agent}.yaml").read_text()
        file.write_text(re.sub("|".join(parts), lambda found: found[0].replace(" ", "  ").replace("6", "9"), original))
        assert restoring.restore(bench.system, bench.admin, agent, versions[agent]).changed
        assert file.read_text() == original


FILES = {
    "bom and crlf": codecs.BOM_UTF8 + b"# A\r\nname: support\r\ninstructions: x\r\n",
    "utf-16": "# A\nname: support\ninstructions: x".encode("utf-16"),
    "flow style": b'[{"name": "spare", "instructions": "y"}, {name: support, # A\n instructions: x}]',
    "documents": b"---\n---\nname: spare\ninstructions: y\n---\n# A\nname: support\ninstructions: x\n...\n",
    "first key goes": b"- history: 3\n  name: support # A\n  instructions: x\n- {name: spare, instructions: y}\n",
    "merged": b"- &base {name: spare, instructions: y, history: 3}\n- <<: *base # A\n  name: support\n",
    "aliased": b"- {name: spare, instructions: &same y}\n- name: support\n  instructions: *same # A\n",
    "indented comment": b"name: support\ninstructions: x\n    # A\n",
    "faulty": b"# A\nname: support\ninstrutions: x\ntools: [gone]\nhistory: ${UNSET}\n",
    "removed": b"# A\nname: spare\ninstructions: y\n",
}


def test_files_as_people_save_them_give_back_exactly_the_version(sqlite_bench):
    bench, file = sqlite_bench, sqlite_bench.root / "agents/support.yaml"
    arguments = {"timeout": 60, "b": [True, 1, 1.0, None, "yes", "1e3", "2026-01-01"], "<<": "$${X} \u2028\x85 😀\t"}
    examples = [{"task": " 你好 \n\n", "steps": [{"tool": "lookup", "arguments": arguments}]}]
    plan = {"approval": {"confirm": True, "expires": 90.5}}
    version = keep(bench, instructions="One: #1\nTwo\n", tools=["lookup"], examples=examples, plan=plan)

    for name, content in FILES.items():
        file.write_bytes(content)
        restore(bench, version)
        after = file.read_bytes()
        assert in_file(bench).version == version, name
        assert "# A" in after.decode("utf-16" if name == "utf-16" else "utf-8"), name
        assert ("spare" in load_workspace(bench.root).agents) == (b"spare" in content), name
        assert after[:2] == content[:2] or name == "first key goes", name
        assert (after.count(b"\r\n") == after.count(b"\n")) == (name == "bom and crlf"), name


def test_nothing_changes_when_it_is_refused(sqlite_bench, monkeypatch):
    bench, file = sqlite_bench, sqlite_bench.root / "agents/support.yaml"
    bench.files["agents/support.yaml"] = tied = "- &a\n  name: support\n  instructions: x\n- {<<: *a, name: spare}\n"
    sound, stale = keep(bench), keep(bench, tools=["gone"])

    for version, error, problem in (
        (stale, Conflict, r"agents/support.yaml:\d+: tools: unknown tool 'gone'"),
        (sound, Conflict, "anchors"),
        (sound[:3], InvalidRequest, "first 4"),
        ("0" * 64, NotFound, "no version"),
    ):
        with pytest.raises(error, match=problem):
            restore(bench, version)
        assert file.read_text() == tied
    with raises_code(Forbidden, "default_tenant_only"):
        restoring.restore(bench.system, bench.operator, "support", sound)

    file.write_text(alone := "name: support\ninstructions: x\n")
    admin, write = bench.admin, bench.system.database.write

    def failing_at_the_commit(work):
        def job(transaction):
            work(transaction)
            if file.read_text() != alone:
                raise Unavailable("The disk is full.")

        return write(job)

    monkeypatch.setattr(bench.system.database, "write", failing_at_the_commit)
    with pytest.raises(Unavailable):
        restoring.restore(bench.system, admin, "support", sound)
    assert file.read_text() == alone
    assert (
        search.search_events(
            bench.system.gateway, bench.system.settings, admin, search.Search(type="agent.restored")
        ).items
        == []
    )


@pytest.mark.parametrize("variable", ["BANK_TOKEN", "BANK"])
def test_a_credential_in_an_agents_file_is_neither_shown_nor_kept(sqlite_bench, monkeypatch, variable):
    bench, secret = sqlite_bench, "hunter2-hunter2"
    monkeypatch.setenv(variable, secret)
    version, http = keep(bench), {"url": "http://127.0.0.1/", "headers": {"Authorization": f"${{{variable}}}"}}
    (bench.root / "tools/bank.yaml").write_text(
        to_json({"name": "bank", "description": "Bank.", "effect": "read", "http": http})
    )
    (bench.root / "agents/support.yaml").write_text(f"name: support\ninstructions: Use ${{{variable}}}.\n")

    for each in history.get_history(bench.system.gateway, bench.system.root, bench.operator, "support").items:
        assert (
            secret
            not in history.get_text(
                bench.system.gateway, bench.system.root, bench.operator, "support", each.version
            ).yaml
        )
    assert restore(bench, version, write_out=True).replaced is None
    with bench.system.database.read() as connection:
        assert secret not in "".join(connection.scalars(sa.select(tables.definitions.c.body)))


def test_a_workspace_may_read_files_from_above_its_folder(sqlite_bench, tmp_path_factory):
    bench, token = sqlite_bench, tmp_path_factory.mktemp("secrets") / "token"
    token.write_text("hunter2-hunter2")
    version, reference = keep(bench), f"${{file:{os.path.relpath(token, bench.root)}}}"
    http = {"url": "http://127.0.0.1/", "headers": {"Authorization": reference}}
    (bench.root / "tools/bank.yaml").write_text(
        to_json({"name": "bank", "description": "Bank.", "effect": "read", "http": http})
    )

    assert restore(bench, version).version == in_file(bench).version
    assert token.exists()


def test_verification_notices_the_loss_of_a_version_that_only_a_restore_names(sqlite_bench):
    bench = sqlite_bench
    restore(bench, version := keep(bench))
    bench.system.database.write(
        lambda t: t.connection.execute(sa.delete(tables.definitions).filter_by(version=version))
    )

    assert not verify_journal(bench.system, bench.admin).ok


def test_an_ambiguous_prefix_is_refused(sqlite_bench):
    first_seen = {}
    for text in map(str, range(5000)):
        prefix = snapshot_of(Agent(name="support", instructions=text)).version[:4]
        if first_seen.setdefault(prefix, text) != text:
            break
    versions = [keep(sqlite_bench, instructions=each) for each in (first_seen[prefix], text)]

    with raises_code(InvalidRequest, "ambiguous_name", match=", ".join(sorted(version[:12] for version in versions))):
        restore(sqlite_bench, prefix)


def test_the_console_the_api_and_the_commands(site, monkeypatch):  # noqa: F811
    monkeypatch.setattr("pawl.features.policy.enforcement.SETTLE_SECONDS", 3600)  # so that no edit is loaded meanwhile
    bench = site.bench
    made, secret = fill(bench), keep(bench, instructions="The merger.", classification="restricted")
    operator, admin, key = (
        site.member("olga", "operator"),
        site.member("root", "admin"),
        site.headers("olga", "operator"),
    )
    home, versions = made.pages["versions"], "/v1/agents/support/versions"

    assert f'href="/console{home}"' in site.get("/workspace", by=operator).text
    assert all(words in site.get(home, by=operator).text for words in ("not in force yet", "72%", "90%"))
    assert re.search("<ins>.*Look the order up", site.get(made.pages["version"], by=operator).text)
    assert "The merger." not in site.get(f"{home}/{made.first}", by=operator).text
    for path in (f"{home}/{secret}", f"{home}/{made.first}?against={secret}"):
        assert site.get(path, by=operator).status_code == 403
    assert refusal(site.send("GET", f"{versions}/{secret}/diff", by=key)) == (403, "not_cleared")
    assert refusal(site.send("GET", versions)) == (403, "permission_denied")
    assert site.post(f"{home}/{made.second}/restore", by=operator).status_code == 403

    assert site.post(f"{home}/{made.second}/restore", by=admin).status_code == 303
    assert in_file(bench).version == made.second
    assert site.send("POST", f"{versions}/{made.first}/restore", by=site.headers("root"), json={}).json()["in_force"]
    assert "loads it within seconds" in pawl(bench.root, "agents", "restore", "support", made.third[:8]).stdout
    assert "+  timeout: 5m" in pawl(bench.root, "agents", "diff", "support", made.second[:8]).stdout
    assert "90% (80% to 95%) on evals/refunds.yaml" in pawl(bench.root, "agents", "history", "support").stdout
