"""Pages that list, start, show and steer runs."""

import secrets
from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Form, Response
from fastapi.responses import HTMLResponse

from pawl.console.context import FormFlag, FormText, PageDep
from pawl.console.downloads import PICTURES, download
from pawl.console.language import N_
from pawl.console.parts import ConsoleParts, MenuEntry
from pawl.console.text import safe_text
from pawl.domain.errors import Forbidden
from pawl.domain.events import Status
from pawl.domain.run import ENDED
from pawl.domain.values import Json
from pawl.features.approvals.argument_form import parse_json
from pawl.features.masking import reveals
from pawl.features.runs import control, service
from pawl.features.runs.service import open_artifact
from pawl.features.runs.timeline import read_timeline

router = APIRouter()

CONSOLE = ConsoleParts(
    menu=(MenuEntry("runs", N_("Runs"), position=20, icon="M4 6h.1M4 12h.1M4 18h.1M9 6h11M9 12h11M9 18h11"),),
    labels={
        "status": {
            "queued": (N_("Queued"), "plain"),
            "running": (N_("Running"), "info"),
            "waiting_approval": (N_("Waiting for approval"), "warn"),
            "waiting_input": (N_("Waiting for a reply"), "warn"),
            "paused": (N_("Paused"), "warn"),
            "in_doubt": (N_("In doubt"), "bad"),
            "succeeded": (N_("Succeeded"), "good"),
            "failed": (N_("Failed"), "bad"),
            "killed": (N_("Killed"), "bad"),
        },
        "resolution": {
            "happened": (N_("It happened"), "good"),
            "not_happened": (N_("It did not happen"), "plain"),
            "retry": (N_("Send it again"), "warn"),
        },
        "topic": {
            "summary": (N_("Summary"), "plain"),
            "judgement": (N_("Second opinion"), "plain"),
            "review": (N_("Review of the answer"), "plain"),
            "plan": (N_("Plan"), "plain"),
            "value": (N_("Filled in by the model"), "plain"),
        },
        "purpose": {
            "fallback": (N_("Fallback"), "plain"),
            "lookup": (N_("Lookup"), "plain"),
            "recheck": (N_("Checks the facts"), "plain"),
            "flow": (N_("From the flow"), "plain"),
            "approval": (N_("From the agent's file"), "plain"),
            "turn": (N_("A turn in the team"), "plain"),
            "escalation": (N_("Escalated"), "warn"),
            "recall": (N_("Before the first step"), "plain"),
            "history": (N_("After the last step"), "plain"),
        },
        "intent": {
            "request": (N_("Request"), "info"),
            "inform": (N_("For information"), "plain"),
            "reply": (N_("Reply"), "good"),
        },
    },
    notices={
        "replied": N_("Your reply was sent."),
        "resolved": N_("The doubt is resolved."),
        "guided": N_("The agent will read your guidance when the run resumes."),
        "supplied": N_("The result is recorded. The tool will not be called."),
    },
    stop_paths=("/runs/[^/]+/stop",),
    paths_to_stops=("/runs(/[^/]+)?",),
)


@router.get("/runs")
def list_runs(
    ctx: PageDep, status: Status | Literal[""] = "", agent: str = "", user: str = "", cursor: str | None = None
) -> Response:
    agent, user = agent.strip(), user.strip()
    found = service.list_runs(ctx.gateway, ctx.user, status=status or None, agent=agent, user=user, cursor=cursor)
    startable = service.list_agents(ctx.system, ctx.user).items
    agents = list(ctx.system.workspace.agents) if ctx.may("read every run") else [each.name for each in startable]
    return ctx.render(
        "runs.html",
        runs=found,
        filters={"status": status, "agent": agent, "user": user},
        statuses=get_args(Status),
        agents=sorted({*agents, agent} - {""}),
        may_start=bool(startable),
    )


@router.get("/runs/new")
def new_run(ctx: PageDep) -> Response:
    agents = service.list_agents(ctx.system, ctx.user).items
    return ctx.render("run_new.html", agents=agents, once=secrets.token_hex(16))


@router.post("/runs")
def start_run(
    ctx: PageDep,
    agent: FormText,
    once: FormText,
    task: FormText = "",
    context: FormText = "",
    conversation: FormText = "",
) -> Response:
    """Start a run. `once` is an idempotency key, so a form that is sent twice starts one run."""
    documents = [context.replace("\r\n", "\n")] if context.strip() else []
    task = task.replace("\r\n", "\n")
    run = service.start_run(
        ctx.system,
        ctx.user,
        agent,
        task,
        context=documents,
        conversation=conversation.strip() or None,
        idempotency_key=once,
    )
    return ctx.redirect(f"/runs/{run.id}")


@router.get("/runs/{run_id}")
def show_run(ctx: PageDep, run_id: str) -> Response:
    run = service.get_run(ctx.system, ctx.user, run_id)
    return ctx.render(
        "run.html",
        run=run,
        timeline=None if run.withheld else read_timeline(ctx.system, ctx.user, run_id),
        pictures=PICTURES,
        ended=run.status in ENDED,
        own=run.user == ctx.user.id,
        operates=ctx.may("control every run"),
    )


@router.post("/runs/{run_id}/reveal")
def reveal(ctx: PageDep, run_id: str, token: FormText) -> Response:
    try:
        [value] = reveals.reveal(ctx.system, ctx.user, run_id, [token]).values.values()
    except Forbidden:
        raise Forbidden(
            N_("You may not see this value. If you need it for your work, ask an administrator for access."),
            code="reveal_not_allowed",
        ) from None
    return HTMLResponse(safe_text(value))


@router.post("/runs/{run_id}/stop")
def stop(
    ctx: PageDep, run_id: str, mode: Annotated[Literal["pause", "kill"], Form()], reason: FormText = ""
) -> Response:
    stop_run = control.pause_run if mode == "pause" else control.kill_run
    stop_run(ctx.system, ctx.user, run_id, reason)
    return ctx.redirect(f"/runs/{run_id}")


@router.post("/runs/{run_id}/resume")
def resume(ctx: PageDep, run_id: str) -> Response:
    control.resume_run(ctx.system, ctx.user, run_id)
    return ctx.redirect(f"/runs/{run_id}")


@router.post("/runs/{run_id}/calls/{call_id}/reply")
def reply(ctx: PageDep, run_id: str, call_id: str, text: FormText = "") -> Response:
    control.reply(ctx.system, ctx.user, run_id, _typed_value(text), call_id)
    return ctx.redirect(f"/runs/{run_id}", "replied")


@router.post("/runs/{run_id}/guidance")
def guide(ctx: PageDep, run_id: str, text: FormText = "") -> Response:
    control.guide(ctx.system, ctx.user, run_id, _typed_value(text))
    return ctx.redirect(f"/runs/{run_id}", "guided")


@router.post("/runs/{run_id}/answer")
def answer(ctx: PageDep, run_id: str, text: FormText, as_json: FormFlag = False) -> Response:
    control.give_answer(ctx.system, ctx.user, run_id, _typed_value(text, as_json))
    return ctx.redirect(f"/runs/{run_id}")


@router.post("/runs/{run_id}/calls/{call_id}/result")
def supply(ctx: PageDep, run_id: str, call_id: str, text: FormText, as_json: FormFlag = False) -> Response:
    control.supply_result(ctx.system, ctx.user, run_id, call_id, _typed_value(text, as_json))
    return ctx.redirect(f"/runs/{run_id}", "supplied")


@router.post("/runs/{run_id}/calls/{call_id}/resolution")
def resolve(
    ctx: PageDep,
    run_id: str,
    call_id: str,
    resolution: Annotated[Literal["happened", "not_happened", "retry"], Form()],
    attempt: Annotated[int, Form()],
    comment: FormText = "",
    force: FormFlag = False,
    errors_are_refusals: FormFlag = False,
) -> Response:
    control.resolve_doubt(
        ctx.system,
        ctx.user,
        run_id,
        call_id,
        resolution,
        attempt=attempt,
        comment=comment,
        force=force,
        errors_are_refusals=errors_are_refusals,
    )
    return ctx.redirect(f"/runs/{run_id}", "resolved")


def _typed_value(text: str, as_json: bool = False) -> Json:
    return parse_json("text", text) if as_json else text.replace("\r\n", "\n")


@router.get("/runs/{run_id}/artifacts/{artifact_id}")
def get_artifact(ctx: PageDep, run_id: str, artifact_id: str) -> Response:
    return download(open_artifact(ctx.system, ctx.user, run_id, artifact_id))
