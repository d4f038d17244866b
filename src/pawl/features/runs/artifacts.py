"""Opening the files that a run's calls have produced."""

from pawl.domain.errors import Forbidden, Gone, NotFound, suggest
from pawl.domain.events import ValuesRevealed
from pawl.domain.placeholders import ALL_KINDS
from pawl.domain.run import Run
from pawl.domain.tools import Artifact
from pawl.domain.users import User
from pawl.features.masking.reveals import SAME_LOOK
from pawl.gateway.identity.voters import say_in
from pawl.gateway.visibility import read_run
from pawl.kernel.arguments import last_page_call
from pawl.runtime.artifacts import content_of
from pawl.runtime.system import System


def open_artifact(system: System, caller: User, run_id: str, artifact_id: str) -> Artifact:
    """Return a file that a run produced, with its content.

    Opening one that may show masked values is recorded first.
    """
    run = read_run(system.gateway, caller, run_id)
    system.access.require_clearance(caller, run.classification, "This run")
    if (artifact := run.artifacts.get(artifact_id)) is None:
        raise NotFound(
            f"This run has no artifact {artifact_id[:80]!r}. {suggest(artifact_id, run.artifacts)}",
            code="artifact_not_found",
        )
    if not may_open(system, caller, run, artifact_id):
        kinds = " and ".join(artifact.kinds) or ALL_KINDS
        raise Forbidden(
            f"{artifact.name} may show masked values. Opening it takes a role whose 'reveals' lists {kinds}.",
            code="reveal_not_allowed",
        )
    with system.database.read() as connection:
        content = content_of(connection, system.gateway.key_file.load(connection), run.id, artifact)
    if content is None:
        cause = "It was erased" if run.placeholders.erased else "It is damaged, or its key is lost"
        raise Gone(
            f"{artifact.name} cannot be opened. {cause}. A backup may still have it.", code="artifact_unreadable"
        )
    since = system.journal.clock() - SAME_LOOK
    if artifact.unmasked and run.placeholders.revealed.get((caller.actor, artifact_id), since) <= since:
        event = ValuesRevealed(tokens=(), artifact=artifact_id, to="reader", by=caller.signature)
        system.recorder.record(run.id, lambda tx: tx.append(event, caller.actor)).result()
    return artifact.model_copy(update={"content": content})


def may_open(system: System, caller: User, run: Run, artifact_id: str) -> bool:
    """Return whether a caller who may read the run may also open this file.

    A file that may show masked values takes a role that reveals them. The requester may open files made for them. An
    approver may also open files that show only names and addresses, and the screenshot that their call acts on.
    """
    artifact = run.artifacts[artifact_id]
    is_theirs = artifact.for_requester and caller.actor == run.user.actor
    is_revealed = all(system.access.reveals(caller, kind) for kind in artifact.kinds or [ALL_KINDS])
    if is_theirs or is_revealed or not artifact.unmasked:
        return True
    return any(
        artifact.kinds or artifact_id == screenshot_for(run, approval.call)
        for approval in run.approvals.values()
        if caller.actor in approval.votes
        or (approval.status == "pending" and say_in(system.gateway, caller, run, approval))
    )


def screenshot_for(run: Run, call_id: str) -> str | None:
    """Return the id of the screenshot of the page that a browser call would act on, if there is one."""
    shown = last_page_call(run, run.calls[call_id])
    return shown.artifacts[-1] if shown and shown.artifacts else None
