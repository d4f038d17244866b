"""The tools that the kernel answers itself."""

from pawl.domain.events import CallDecided, Event, QuestionAsked
from pawl.domain.models import Offer
from pawl.domain.run import Call, Run
from pawl.domain.schemas import Schema
from pawl.kernel import groups
from pawl.workspace.agents import USE_GROUP, Agent


def answer(run: Run, agent: Agent, offer: Offer, call: Call) -> Event:
    if problems := Schema(offer.parameters).problems(call.requested):
        reason = f"The arguments are invalid: {'; '.join(problems)}."
        return CallDecided(call=call.id, tool=call.tool, decision="deny", reason=reason)
    if call.tool == USE_GROUP:
        return groups.choose(run, agent, call)
    return QuestionAsked(call=call.id, question=call.requested["question"])
