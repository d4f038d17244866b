"""Whether the answer that a model is about to write would end its run as it is, so that it can be shown early."""

from pawl.kernel.scene import Scene
from pawl.kernel.transcript import is_last_part


def would_stand(scene: Scene) -> bool:
    """Whatever it says. This errs towards no, and has to cover each reason for which `react` sets an answer aside."""
    run, agent = scene.run, scene.agent
    if run.aside or agent.review or agent.answer.json_schema is not None or not is_last_part(run):
        return False
    if any(call.verdict != "ok" and call.tool not in agent.answer.tolerates for call in run.children):
        return False
    chosen = run.calls.values() if agent.answer.requires else ()
    succeeded = {call.tool for call in chosen if call.purpose is None and call.substitute.verdict == "ok"}
    return succeeded.issuperset(agent.answer.requires)
