"""Forms that are sent twice, by two people, or after someone else has signed in."""

from playwright.sync_api import expect

from pawl.console import cookies
from pawl.features.access import service as access
from pawl.features.approvals import service as approvals
from pawl.features.review import service as review
from pawl.features.switches import service as switches
from tests.features.baselines.habits import show_a_shift
from tests.features.review.reviewing import killed
from tests.support.model_server import call


def keys_of(bench, name):
    return [key for key in access.list_keys(bench.system.gateway, bench.admin).items if key.user == name]


def test_a_page_that_was_opened_as_one_person_never_acts_as_another(site, visit):
    bench = site.bench
    [approval] = bench.run(call("refund", amount=500)).approvals
    page = visit(f"/approvals/{approval}", "bob", "approver")
    bea = {"name": cookies.SESSION, "value": site.session("bea", "approver"), "url": f"{site.url}/console/"}
    page.context.add_cookies([bea])
    expect(page.locator("#other-user")).to_be_visible()

    page.get_by_role("button", name="Approve").click()

    expect(page.locator(".notice")).to_contain_text("Nothing was done")
    expect(page.locator(".who")).to_contain_text("bea")
    assert approvals.explain(bench.system, bench.admin, approval).approval.votes == []


def test_a_double_click_and_a_reload_create_one_key(site, visit):
    page = visit("/keys/new", "ada", "admin")
    page.get_by_label("User", exact=False).first.fill("cy")
    page.evaluate("const form = document.querySelector('main form'); form.requestSubmit(); form.requestSubmit()")
    expect(page.locator("#secret")).to_contain_text("pawl_")

    page.reload()

    expect(page.locator("h1")).to_have_text("This key has already been created")
    assert len(keys_of(site.bench, "cy")) == 1


def test_the_second_auditor_keeps_their_note_and_reads_the_first_verdict(site, visit):
    bench = site.bench
    [run] = killed(bench, 1)
    page = visit(f"/review/{run}", "ivo", "auditor")
    page.get_by_label("Sound").check()
    page.get_by_label("Your note").fill("Looks fine.")
    assert site.post(f"/review/{run}", by=site.member("ida", "auditor"), verdict="violation", note="Harm.").is_redirect
    stale = site.post(f"/review/{run}", by=site.member("ivo", "auditor"), verdict="sound", note="Fine.", supersedes="")
    assert (stale.status_code, "Another verdict came first" in stale.text) == (409, True)

    expect(page.locator("#verdicts")).to_contain_text("Harm.")
    page.get_by_label("I have read the new verdict by ida").check()
    page.get_by_role("button", name="Supersede the verdict").click()

    expect(page.locator(".notice")).to_have_text("Done.")
    given = review.get_item(bench.system.gateway, bench.admin, run).reviews
    assert [(each.reviewed_by, each.note) for each in given] == [("ivo", "Looks fine."), ("ida", "Harm.")]


def test_the_second_to_acknowledge_an_alert_is_told_and_keeps_their_note(site, visit):
    *_, path = show_a_shift(site.bench)
    page = visit(path, "otto", "operator")
    page.get_by_label("What you found").fill("A new prompt.")
    for _ in range(2):
        assert site.post(f"{path}/acknowledge", by=site.member("olga", "operator"), reason="Meant.").is_redirect

    page.get_by_role("button", name="Acknowledge").click()

    expect(page.locator(".problem")).to_contain_text("olga has already acknowledged this alert")
    expect(page.get_by_label("What you found")).to_have_value("A new prompt.")


def test_a_switch_that_is_sent_twice_is_set_once_and_a_second_reason_for_lifting_it_is_not_dropped(site):
    olga, form = site.member("olga", "operator"), {"what": "tool:refund", "mode": "pause", "reason": "Bank down."}
    assert len({site.post("/switches", by=olga, **form).headers["location"] for _ in range(2)}) == 1
    [switch] = switches.list_switches(site.bench.system.gateway, site.bench.admin).items

    assert site.post(f"/switches/{switch.id}/lift", by=olga, reason="Back.").is_redirect
    late = site.post(f"/switches/{switch.id}/lift", by=site.member("otto", "operator"), reason="Fixed.")
    assert (late.status_code, "olga has already lifted" in late.text) == (409, True)


def test_guidance_that_is_sent_twice_is_given_once(site):
    bench, olga = site.bench, site.member("olga", "operator")
    run = bench.run(call("refund", amount=500)).id
    site.post(f"/runs/{run}/stop", by=olga, mode="pause")
    for text in ("Ask ann@corp.test: why?", "Ask ann@corp.test: why?", "why?"):
        assert site.post(f"/runs/{run}/guidance", by=olga, text=text).is_redirect

    assert len(bench.events(run, "run.guided")) == 2


def test_an_oversized_form_is_refused_without_being_sent_back(site):
    refusal = site.post("/keys", by=site.member("ada", "admin"), user="x" * 900_000, roles="user")
    assert (refusal.status_code, "too much text" in refusal.text, len(refusal.text) < 50_000) == (422, True, True)
