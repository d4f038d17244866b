"""What the console calls each state, and the tone in which it shows it."""

from typing import Literal, TypeAlias

from pawl.console.language import N

Tone: TypeAlias = Literal["plain", "info", "good", "warn", "bad"]

WORDS: dict[str, dict[str, tuple[str, Tone]]] = {
    "status": {
        "queued": (N("Queued"), "plain"),
        "running": (N("Running"), "info"),
        "waiting_approval": (N("Waiting for approval"), "warn"),
        "waiting_input": (N("Waiting for a reply"), "warn"),
        "paused": (N("Paused"), "warn"),
        "in_doubt": (N("In doubt"), "bad"),
        "succeeded": (N("Succeeded"), "good"),
        "failed": (N("Failed"), "bad"),
        "killed": (N("Killed"), "bad"),
    },
    "approval": {
        "pending": (N("Pending"), "warn"),
        "approved": (N("Approved"), "good"),
        "rejected": (N("Rejected"), "bad"),
        "expired": (N("Expired"), "plain"),
        "lapsed": (N("Lapsed"), "plain"),
    },
    "proposal": {
        "pending": (N("Pending"), "warn"),
        "accepted": (N("Accepted"), "good"),
        "rejected": (N("Rejected"), "bad"),
        "withdrawn": (N("Withdrawn"), "plain"),
        "outdated": (N("Outdated"), "plain"),
    },
    "decision": {
        "allow": (N("Allowed"), "good"),
        "approve": (N("Needs approval"), "warn"),
        "deny": (N("Denied"), "bad"),
    },
    "vote": {"approve": (N("Approved"), "good"), "reject": (N("Rejected"), "bad")},
    "effect": {
        "read": (N("Reads"), "plain"),
        "write": (N("Writes"), "warn"),
        "send": (N("Sends"), "warn"),
        "delete": (N("Deletes"), "bad"),
    },
    "classification": {
        "public": (N("Public"), "plain"),
        "internal": (N("Internal"), "plain"),
        "confidential": (N("Confidential"), "warn"),
        "restricted": (N("Restricted"), "bad"),
    },
    "resolution": {
        "happened": (N("It happened"), "good"),
        "not_happened": (N("It did not happen"), "plain"),
        "retry": (N("Send it again"), "warn"),
    },
    "request": {
        "unconfirmed": (N("Not confirmed stopped"), "bad"),
        "stopped": (N("Confirmed stopped"), "good"),
        "in_doubt": (N("In doubt"), "bad"),
        "took_effect": (N("Took effect"), "warn"),
        "did_not_take_effect": (N("Did not take effect"), "good"),
    },
    "topic": {
        "summary": (N("Summary"), "plain"),
        "judgement": (N("Second opinion"), "plain"),
        "review": (N("Review of the answer"), "plain"),
        "plan": (N("Plan"), "plain"),
        "value": (N("Filled in by the model"), "plain"),
    },
    "purpose": {
        "fallback": (N("Fallback"), "plain"),
        "lookup": (N("Lookup"), "plain"),
        "recheck": (N("Checks the facts"), "plain"),
        "flow": (N("From the flow"), "plain"),
        "approval": (N("From the agent's file"), "plain"),
        "turn": (N("A turn in the team"), "plain"),
        "escalation": (N("Escalated"), "warn"),
        "recall": (N("Before the first step"), "plain"),
        "history": (N("After the last step"), "plain"),
    },
    "cover": {
        "planned": (N("Not begun"), "info"),
        "active": (N("Active"), "good"),
        "ended": (N("Over"), "plain"),
        "withdrawn": (N("Withdrawn"), "plain"),
    },
    "intent": {
        "request": (N("Request"), "info"),
        "inform": (N("For information"), "plain"),
        "reply": (N("Reply"), "good"),
    },
    "mode": {"pause": (N("Paused"), "warn"), "kill": (N("Killed"), "bad"), "supervise": (N("Supervised"), "warn")},
    "scope": {
        "all": (N("Every tenant"), "plain"),
        "tenant": (N("Tenant"), "plain"),
        "agent": (N("Agent"), "plain"),
        "tool": (N("Tool"), "plain"),
        "model": (N("Model"), "plain"),
        "user": (N("User"), "plain"),
    },
}
