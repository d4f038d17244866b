"""Resolving the element number in a browser call to the element of the page that it means.

Only the run's state is read, so the model, policy and the approver all judge the same view of the page.
"""

from pawl.domain.run import Call, Run
from pawl.domain.tools import member_name
from pawl.domain.values import JsonObject
from pawl.kernel.arguments import Refused
from pawl.workspace.tools import Tool


def last_page_call(run: Run, call: Call) -> Call | None:
    """Find the call that last showed this browser's page to the model before it proposed `call`."""
    prefix = _sibling(call, "")
    earlier = (each for each in reversed(run.calls.values()) if each.step < call.step and each.tool.startswith(prefix))
    return next(filter(_shows_a_page, earlier), None)


def grounded(run: Run, call: Call, tool: Tool, arguments: JsonObject) -> JsonObject:
    """Add the role, label and target of the chosen element to a browser call's arguments. Raises `Refused`."""
    if not tool.supplied or type(number := arguments.get("element")) is not int:
        return arguments  # the schema has the last word on an element that is no number
    shown, read = last_page_call(run, call), _sibling(call, "read")
    if shown is None:
        raise Refused(f"You have not seen a page yet. Call {_sibling(call, 'open')}, and wait for its outline.")
    page = shown.result
    element = next((item for item in page["outline"] if isinstance(item, dict) and item.get("element") == number), None)
    if element is None:
        raise Refused(f"The latest outline has no element {number}. Use one of its numbers, or call {read}.")
    if element.get("out_of_sight"):
        raise Refused(f"Element {number} is covered or scrolled out of sight. Call {read} with this element first.")
    grounds = {name: element.get(name, "") for name in ("role", "label", "target")}
    grounds |= {"page": page["address"], "view": page["view"]}
    judged = call.arguments if call.approval else {}  # an approver's edit may bring these back as they were
    for name, value in grounds.items():
        if arguments.get(name, value) not in (value, judged.get(name, value)):
            raise Refused(f"'{name}' is not yours to set. Leave it out.")
    return arguments | grounds


def _shows_a_page(call: Call) -> bool:
    """Tell whether a call's result is a page. One that an operator supplied has no screenshot, and does not count."""
    pictured = call.stage == "settled" and call.outcome is not None and bool(call.outcome.artifacts)
    return pictured and isinstance(call.result, dict) and isinstance(call.result.get("outline"), list)


def _sibling(call: Call, member: str) -> str:
    return member_name(call.tool.partition("__")[0], member)
