"""Pages for policy tests, explanations, replay and the risk (exposure) report, and for the loaded workspace."""

from typing import Annotated

from fastapi import APIRouter, Form, Response
from pydantic import BaseModel

from pawl.console.context import PageContext, PageDep
from pawl.console.language import N_
from pawl.console.parts import ConsoleParts, MenuEntry
from pawl.domain.errors import InvalidRequest, NotFound
from pawl.domain.values import InexactNumber, Json, JsonObject, read_json
from pawl.features.policy import explain, test_runner
from pawl.features.policy import replay as replaying
from pawl.features.policy.exposure import read_exposure
from pawl.features.policy.service import Catalog, read_catalog
from pawl.workspace.pasted import as_yaml

router = APIRouter()

CONSOLE = ConsoleParts(
    menu=(
        MenuEntry(
            "policy",
            N_("Policy"),
            position=100,
            icon="M6 3h8l5 5v13H6zM14 3v5h5M9.5 13h6M9.5 17h4",
            permission="read every run",
        ),
        MenuEntry(
            "workspace", N_("Workspace"), position=120, icon="M3 6h6l2 2.5h10V19H3z", permission="read every run"
        ),
    ),
    labels={
        "decision": {
            "allow": (N_("Allowed"), "good"),
            "approve": (N_("Needs approval"), "warn"),
            "deny": (N_("Denied"), "bad"),
        },
    },
)


class ExplainForm(BaseModel):
    tool: str = ""
    agent: str = ""
    args: str = ""
    input: str = ""
    given: str = ""


class ReplayForm(BaseModel):
    candidate: str = ""
    since: str = ""
    until: str = ""
    agent: str = ""


@router.get("/policy")
def show_tests(ctx: PageDep) -> Response:
    return ctx.render("policy_tests.html", report=test_runner.run_tests(ctx.system, ctx.user))


@router.get("/policy/explain")
def explain_call(
    ctx: PageDep, run: str = "", call: str = "", seq: int | None = None, current: bool = False
) -> Response:
    asked = {"run": run.strip(), "call": call.strip(), "current": current}
    if not (run or call):
        return _explain_page(ctx)
    try:
        explanation = explain.explain_call(ctx.system, ctx.user, run.strip(), call.strip(), seq=seq, current=current)
    except NotFound as error:
        return _explain_page(ctx, error.status, asked=asked, problem=str(error))
    return _explain_page(ctx, asked=asked, explanation=explanation)


@router.post("/policy/explain")
def explain_situation(ctx: PageDep, typed: Annotated[ExplainForm, Form()]) -> Response:
    named = {name: value for name in ("tool", "agent", "input") if (value := getattr(typed, name))}
    try:
        described = _parse_object(typed.given, "run's state") | named | {"args": _parse_object(typed.args, "arguments")}
        explanation = explain.explain_situation(ctx.system, ctx.user, described)
    except InvalidRequest as error:
        return _explain_page(ctx, 422, typed=typed, problem=str(error))
    return _explain_page(ctx, typed=typed, explanation=explanation)


@router.get("/policy/replay")
def show_replay(ctx: PageDep) -> Response:
    replaying.require_replayer(ctx.system.access, ctx.user)
    catalog = read_catalog(ctx.system, ctx.user)
    return _replay_page(ctx, catalog, ReplayForm(candidate=as_yaml(catalog.rules), since="30d"))


@router.post("/policy/replay")
def replay(ctx: PageDep, typed: Annotated[ReplayForm, Form()]) -> Response:
    catalog, candidate = read_catalog(ctx.system, ctx.user), typed.candidate if typed.candidate.strip() else None
    try:
        report = replaying.replay_policy(
            ctx.system, ctx.user, candidate, since=typed.since.strip(), until=typed.until.strip(), agent=typed.agent
        )
    except InvalidRequest as error:
        return _replay_page(ctx, catalog, typed, 422, problem=str(error))
    return _replay_page(ctx, catalog, typed, report=report)


def _explain_page(ctx: PageContext, status: int = 200, **values: Json) -> Response:
    blank = {"asked": {}, "typed": ExplainForm(), "explanation": None, "problem": None}
    return ctx.render("policy_explain.html", status, catalog=read_catalog(ctx.system, ctx.user), **blank | values)


def _replay_page(ctx: PageContext, catalog: Catalog, typed: ReplayForm, status: int = 200, **values: Json) -> Response:
    blank = {"report": None, "problem": None}
    return ctx.render("policy_replay.html", status, catalog=catalog, typed=typed, **blank | values)


def _parse_object(text: str, label: str) -> JsonObject:
    try:
        value = read_json(text.strip() or "{}")
    except InexactNumber as error:
        raise InvalidRequest(f"In the {label}, {error}.", code="invalid_value") from None
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        message = f'The {label} must be a JSON object. Write it like {{"key": "value"}}.'
        raise InvalidRequest(message, code="invalid_value")
    return value


@router.get("/policy/exposure")
def show_exposure(ctx: PageDep) -> Response:
    return ctx.render("exposure.html", exposure=read_exposure(ctx.system, ctx.user))


@router.get("/workspace")
def show_workspace(ctx: PageDep) -> Response:
    return ctx.render("workspace.html", catalog=read_catalog(ctx.system, ctx.user))
