"""Exports and bundles in the hands of someone who has only a public key."""

import json
from copy import deepcopy
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pawl.audit import file_check
from pawl.audit.export import event_record, read_event
from pawl.audit.file_check import check_file
from pawl.audit.key_store import KeyStore
from pawl.audit.keyring import Keyring
from pawl.audit.statements import Checkpoint, TrustedKeys
from pawl.domain.errors import InvalidRequest
from pawl.features.audit import sealing
from pawl.features.audit.evidence import gather_evidence
from tests.audit import independent, logs
from tests.audit.logs import first_bad
from tests.support.bench import Bench
from tests.support.errors import raises_code
from tests.support.model_server import ModelServer
from tests.support.tool_server import ToolServer

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
values = st.sampled_from([None, True, -1, 2**70, 1.5, "", "other", "\ud800", "ab" * 32, [], {}])


class Kit(SimpleNamespace):
    __repr__ = object.__repr__  # Hypothesis would print the whole log


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    """A log with an erased run, a rotation and an approved run."""
    folder = tmp_path_factory.mktemp("files")
    with ModelServer() as model, ToolServer() as service:
        bench = Bench(folder / "workspace", model, service)
        erased = logs.approved_run(bench)
        earlier, trust = sealing.seal(bench.system)["default"], logs.trust_of(bench)
        logs.erase(bench, erased)
        keys = sealing.rotate_key(bench.system, bench.admin)
        run = logs.approved_run(bench)
        bundles = [gather_evidence(bench.system, bench.admin, it, earlier.size) for it in (run, erased)]
        records = logs.exported(bench)
        bench.stop()
    path = folder / "file.jsonl"
    return Kit(
        run=run,
        earlier=earlier,
        trust=trust,
        keys=keys,
        path=path,
        records=records,
        bundle=bundles[0].model_dump(mode="json"),
        erased_bundle=bundles[1].model_dump(mode="json"),
        lines=[index for index, record in enumerate(records) if record["record"] == "event"],
        check=lambda records, *checkpoints: logs.check_records(path, records, trust, *checkpoints),
    )


def test_the_first_key_and_an_old_checkpoint_verify_everything(kit):
    for records in (kit.records, [kit.bundle], [kit.erased_bundle]):
        report = kit.check(records, kit.earlier)
        assert report.ok, report.summary
        assert report.logs[0].outside_checkpoints == 1


def test_a_verifier_that_knows_only_the_document_agrees(kit):
    earlier = kit.earlier.model_dump(mode="json")
    independent.verify_export(kit.records, kit.keys.first, earlier)
    independent.verify_bundle(kit.bundle, kit.keys.first)
    independent.verify_bundle(kit.erased_bundle, kit.keys.first)
    with pytest.raises(AssertionError):
        independent.verify_export(json.loads(json.dumps(kit.records).replace("Refunded", "X")), kit.keys.first, earlier)
    with pytest.raises(AssertionError):
        independent.verify_bundle(kit.bundle | {"events": kit.bundle["events"][:-1]}, kit.keys.first)


def test_the_current_key_alone_verifies_what_it_signed(kit):
    pem = kit.path.with_suffix(".pem")
    pem.write_text(kit.keys.current)
    assert logs.check_records(kit.path, kit.records, TrustedKeys.read(pem)).ok
    assert "no trusted key" in logs.check_records(kit.path, kit.records, TrustedKeys.read(pem), kit.earlier).summary


def test_a_key_that_is_only_in_the_file_is_not_trusted(kit, tmp_path):
    true = kit.records[0]["checkpoint"]
    forger = Keyring(KeyStore(tmp_path / "signing.json")).create().successor(true["time"])
    forged = forger.sign_statement(Checkpoint, **{name: true[name] for name in ("tenant", "size", "root", "time")})
    for claimed_endorser in (forger.first_key, *kit.trust.keys):
        checkpoint = forged.model_dump(mode="json")
        checkpoint["endorsements"][0]["key"] = claimed_endorser
        assert "no trusted key" in kit.check([kit.records[0] | {"checkpoint": checkpoint}, *kit.records[1:]]).summary


@seeded
@given(data=st.data(), value=values)
def test_any_edit_of_an_event_fails_and_names_it(kit, data, value):
    records = deepcopy(kit.records)
    event = records[data.draw(st.sampled_from(kit.lines))]
    field, where = data.draw(st.sampled_from(sorted(event))), (event["stream"], event["seq"])
    if event[field] is not value:
        event[field] = value
        report = kit.check(records)
        assert not report.ok
        assert report.model_dump_json()
        if field not in ("record", "leaf", "stream"):
            assert first_bad(report) == where


@seeded
@given(data=st.data(), harm=st.sampled_from(["drop", "repeat", "swap", "cut"]))
def test_any_change_to_the_order_of_events_fails(kit, data, harm):
    records = list(kit.records)
    one, other = sorted(data.draw(st.lists(st.sampled_from(kit.lines), min_size=2, max_size=2, unique=True)))
    event = records[one]
    if harm == "swap":
        records[one], records[other] = records[other], event
    elif harm == "repeat":
        records.insert(other, event)
    else:
        del records[one : one + 1 if harm == "drop" else None]
    report = kit.check(records)
    assert not report.ok
    if harm == "drop":
        named = [(finding.stream, finding.seq) for finding in report.logs[0].findings]
        leaves = [finding.leaves for finding in report.logs[0].findings]
        assert (event["stream"], event["seq"]) in named or (event["leaf"], event["leaf"]) in leaves


def test_a_rewrite_with_every_hash_recomputed_is_placed_between_two_checkpoints(kit):
    records = deepcopy(kit.records)
    own = [record for record in records if record.get("stream") == kit.run]
    for entry in logs.rechained([read_event(record)[0] for record in own], 3, "{}"):
        own[entry.seq - 1].update(event_record(entry, own[entry.seq - 1]["leaf"]))
    first, last = kit.check(records).logs[0].findings[0].leaves
    assert kit.earlier.size < first <= own[2]["leaf"] <= last


def test_streams_that_were_set_aside_are_followed_on(kit, monkeypatch):
    monkeypatch.setattr(file_check, "CHAINS_IN_MEMORY", 1)
    assert kit.check(kit.records).ok
    records = deepcopy(kit.records)
    records[1].update(salt=None, payload=None)
    assert first_bad(kit.check(records)) == (records[1]["stream"], 1)


def test_definitions_cannot_be_changed_dropped_or_added(kit):
    *rest, last = kit.records
    assert "was changed" in kit.check([*rest, last | {"body": "{}"}]).summary
    assert "is missing" in kit.check(rest).summary
    assert "no event refers" in kit.check([*kit.records, last | {"version": "ab" * 32}]).summary


def test_an_editor_may_have_touched_the_file(kit):
    for lines in (map(json.dumps, kit.records), json.dumps(kit.bundle, indent=4).split("\n")):
        kit.path.write_bytes(("\ufeff\r\n" + "\r\n\r\n".join(lines)).encode())
        assert check_file(kit.path, kit.trust).ok


@pytest.mark.parametrize("junk", [b"junk", b"[]", b"\xff", b'{"record":"checkpoint"}', b"[" * 10**5], ids=len)
def test_junk_is_reported_with_its_file_and_line(kit, junk):
    lines = [json.dumps(record).encode() for record in kit.records]
    kit.path.write_bytes(b"\n".join([*lines[:2], junk, *lines[2:]]))
    assert "file.jsonl, line 3," in check_file(kit.path, kit.trust).summary
    kit.path.write_bytes(b"\n" + junk)
    with raises_code(InvalidRequest, "invalid_audit_file", match=r"file\.jsonl, line 2,"):
        check_file(kit.path, kit.trust)


def test_a_second_payload_cannot_ride_along(kit):
    lines = [json.dumps(record) for record in kit.records]
    lines[1] = '{"payload": "forged",' + lines[1][1:]
    kit.path.write_text("\n".join(lines))
    assert "a key twice" in check_file(kit.path, kit.trust).summary


def test_a_bundle_tells_what_governed_the_run(kit):
    summary = kit.bundle["summary"]
    assert summary["versions"].keys() == {"agent", "model", "offers", "policy", "tool"}
    assert summary["models"] == ["default"]
    [steps] = summary["approvals"].values()
    assert [step["payload"]["by"] for step in steps if step["type"] == "approval.voted"] == ["bo"]


def test_a_bundle_shows_that_its_last_events_were_dropped(kit):
    bundle = deepcopy(kit.bundle)
    dropped = bundle["events"].pop()["event"]
    assert first_bad(kit.check([bundle])) == (kit.run, dropped["seq"])
    bundle["head"] |= {"seq": dropped["seq"] - 1, "hash": dropped["prev"]}
    assert "signature" in kit.check([bundle]).summary


def test_a_bundle_without_a_proof_does_not_pass_against_a_checkpoint(kit):
    assert "no proof" in kit.check([kit.bundle | {"consistency": None}], kit.earlier).summary


def leaves_of(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves_of(item) if item and isinstance(item, dict | list) else [(value, key)]


@settings(seeded, max_examples=300)
@given(data=st.data(), value=values)
def test_no_value_in_a_bundle_can_be_changed(kit, data, value):
    bundle = deepcopy(kit.bundle)
    holder, key = data.draw(st.sampled_from(list(leaves_of(bundle))))
    if holder[key] != value:
        holder[key] = value
        try:
            report = kit.check([bundle], kit.earlier)
        except InvalidRequest:
            return
        assert not report.ok
        assert report.model_dump_json()
