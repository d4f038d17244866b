"""Who chooses the next move: an open aside, or else the agent's flow, its team or the loop."""

from collections.abc import Callable

from pawl.domain.events import CallDecided, RunEnded
from pawl.domain.models import Prompt
from pawl.domain.run import Call, Run
from pawl.domain.work import Aside
from pawl.domain.work_events import Topic
from pawl.kernel import memory_calls
from pawl.kernel.limits import out_of_time
from pawl.kernel.moves import Move, Wait, waiting
from pawl.kernel.strategies import feedback, flows, plans, react, side_queries, summaries, teams
from pawl.kernel.strategies.context import Scene
from pawl.kernel.transcript import Transcript, build_prompt
from pawl.runtime.run_trees import PARTLY_FAILED

_QUESTIONS: dict[Topic, Callable[[Scene, Aside], side_queries.Question]] = {
    "summary": summaries.question,
    "judgement": feedback.judge_question,
    "review": feedback.review_question,
    "plan": plans.question,
    "value": flows.question,
}


def next_move(scene: Scene) -> Move:
    """The loop is asked only when no call is open. A flow or a team has branches, and is asked while some are."""
    run = scene.run
    if "history" in run.chores and run.chores["history"].verdict is None:
        return waiting(run)
    move = _choose(scene)
    if isinstance(move, RunEnded):
        move = _with_failures_below(run, move)
        is_retrying = any(call.unsure for call in run.open_calls.values())  # ending would put that in doubt
        return waiting(run) if run.is_busy or is_retrying else memory_calls.note_history(scene, move) or move
    return waiting(run) if move == Wait() else move


def _with_failures_below(run: Run, ending: RunEnded) -> RunEnded:
    """Add to a run's detail what failed in the children that answered, whether or not its own answer says so."""
    below = [
        f"In '{call.tool}': {call.outcome.metadata[PARTLY_FAILED]}"
        for call in run.children
        if call.outcome and call.outcome.metadata and PARTLY_FAILED in call.outcome.metadata
    ]
    return ending.model_copy(update={"detail": " ".join([ending.detail, *below]).strip()}) if below else ending


def call_off(scene: Scene, call: Call) -> CallDecided | None:
    """A step's call may have waited its turn while another branch failed."""
    is_unsent = not call.started or (call.outage is not None and not call.unsure)
    if scene.agent.flow and call.subject and is_unsent and isinstance(ending := _choose(scene), RunEnded):
        return CallDecided(call=call.id, tool=call.tool, decision="deny", reason=flows.CALLED_OFF + ending.detail)
    return None


def prompt_for(scene: Scene, transcript: Transcript) -> Prompt:
    if aside := scene.run.aside:
        return side_queries.prompt_of(aside, _QUESTIONS[aside.topic](scene, aside))
    return build_prompt(scene.run, scene.agent, scene.offers, transcript)


def _choose(scene: Scene) -> Move:
    run, agent = scene.run, scene.agent
    if aside := run.aside:
        ending = None if aside.turn else out_of_time(run, agent.limits)
        return ending or side_queries.next_move(scene, aside, _QUESTIONS[aside.topic](scene, aside))
    if agent.flow:
        return flows.next_move(scene)
    if agent.team:
        return teams.next_move(scene)
    return memory_calls.recall_first(scene) or react.next_move(scene)
