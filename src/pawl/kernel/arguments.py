"""Turning the arguments that a model asked for into those that policy judges and a tool is sent."""

import re
from collections.abc import Container, Iterable, Set

from pawl.domain.placeholders import Values, escape, placeholder_lookalikes
from pawl.domain.quoting import restore_quoted
from pawl.domain.run import Call, Run
from pawl.domain.tools import member_name
from pawl.domain.users import User
from pawl.domain.values import Json, JsonObject, plain_digits, whole
from pawl.workspace.tools import Tool

_LISTED = 5
"""The most placeholders that are listed in the message which denies a call for holding unusable ones."""
_NUMERIC = {"integer", "number"}
_DIGITS = re.compile(r"[0-9]{1,100}")


class Refused(Exception):
    """Raised to deny a tool call for a reason other than a policy rule. The message is written for the model."""


def invalid_arguments(problems: Iterable[str]) -> Refused:
    """Return the refusal of arguments that do not fit their schema."""
    return Refused(f"The arguments are invalid: {'; '.join(problems)}.")


def complete(tool: Tool, user: User, requested: JsonObject) -> JsonObject:
    """Return a call's masked arguments with the defaults added, and those that the tool takes from the user's identity.

    Policy and approvers then see the call as it will be sent.
    """
    described = {name: schema for name, schema in tool.properties.items() if isinstance(schema, dict)}
    defaults = {name: schema["default"] for name, schema in described.items() if schema.get("default") is not None}
    arguments = requested | {name: value for name, value in defaults.items() if name not in requested}
    for name, given in arguments.items():  # JSON Schema takes 7.0 for an integer, and a service's URL would not
        if isinstance(given, float) and given.is_integer() and described.get(name, {}).get("type") == "integer":
            arguments[name] = whole(given)
    for name, path in tool.bind.items():
        identity = {"user.id": user.id, "user.tenant": user.tenant}
        held = identity.get(path) or user.attributes.get(path.removeprefix("user.attributes."))
        if held is None:
            raise Refused(f"'{tool.name}' needs {path}, which this user's key does not carry.")
        value = _as_declared(escape(held), described.get(name))
        if requested.get(name, value) != value:
            raise Refused(f"'{name}' is not yours to set. Leave it out.")
        arguments[name] = value
    return arguments


def require_usable_placeholders(
    tool: Tool, arguments: JsonObject, values: Values, usable: Set[str], kinds: Container[str]
) -> None:
    """Deny a call whose tool would receive a placeholder instead of its value. Values in `usable` may go anywhere.

    A mail must not begin "Dear [EMAIL_1]", and a search for [EMAIL_1] would wrongly find nothing.
    """
    for name, argument in arguments.items():
        if name in (*tool.accept_tokens, *tool.supplied):
            continue
        left = sorted(placeholder_lookalikes(argument, kinds).difference(values if name in tool.reveal else usable))
        if unknown := [placeholder for placeholder in left if placeholder not in values]:
            raise Refused(
                f"In '{name}', there is no value behind {', '.join(unknown[:_LISTED])}: it was blocked or erased, has "
                "no such part, or is not one of your tokens. Use only tokens that you were shown, exactly as you "
                "saw them."
            )
        if left:
            advice = f"Only these take a token: {', '.join(tool.reveal)}." if tool.reveal else "Do without it."
            if tool.effect == "read":
                advice = (
                    f"Nothing was looked up, so do not say that nothing was found. {advice} If there is no other way, "
                    f"say that an administrator has to add '{name}' to this tool's 'reveal'."
                )
            raise Refused(
                f"'{name}' holds {', '.join(left[:_LISTED])}, which '{tool.name}' may not see there. {advice}"
            )


def as_sent(tool: Tool, arguments: JsonObject, values: Values, open_values: Values) -> JsonObject:
    """Return a call's arguments as the tool gets them, with real values in place of placeholders.

    Arguments listed in the tool's `reveal` setting get any value. The others get only `open_values`.
    """
    return {
        name: _restored(tool, name, argument, values if name in tool.reveal else open_values)
        for name, argument in arguments.items()
    }


def as_queried(tool: Tool, arguments: JsonObject, values: Values, open_values: Values) -> JsonObject:
    """Return the arguments for a SQL tool: real values in place of placeholders, marked to be sent as parameters."""
    from pawl.domain.sql_quoting import restore_in_sql

    language = tool.config.language
    assert language
    usable = values if "sql" in tool.reveal else open_values
    return {"sql": restore_in_sql(arguments["sql"], usable, language, normal="sql" in tool.normalize)}


def as_judged(tool: Tool, arguments: JsonObject, values: Values) -> JsonObject:
    """Return the arguments for policy to evaluate, with every real value in the form that the tool would get."""
    return {name: _restored(tool, name, argument, values) for name, argument in arguments.items()}


def _restored(tool: Tool, name: str, argument: Json, values: Values) -> Json:
    """Put real values in place of one argument's placeholders, quoted for the tool's language or typed by schema."""
    if isinstance(argument, (int, float)) or (isinstance(argument, str) and "[" not in argument):
        return argument
    if (language := tool.config.language) and isinstance(argument, str):
        return restore_quoted(argument, values, language, normal=name in tool.normalize)
    return _restored_by_schema(argument, tool.properties.get(name), values, normal=name in tool.normalize)


def _restored_by_schema(masked: Json, schema: Json, values: Values, *, normal: bool) -> Json:
    """Put real values in place of placeholders, converting each to the type that the JSON Schema declares.

    One service keeps a phone number as a number and the next wants text, and a model cannot convert a placeholder.
    """
    if isinstance(masked, str) and (value := values.get(masked)):
        return _as_declared(value.normal if normal else value.typed, schema)
    if isinstance(masked, list):
        return [_restored_by_schema(item, _subschema(schema, "items"), values, normal=normal) for item in masked]
    restored = restore_quoted(masked, values, normal=normal)
    if not isinstance(masked, dict):
        return restored
    members, items = _subschema(schema, "properties"), zip(restored, masked.values(), strict=True)
    return {key: _restored_by_schema(item, members.get(key), values, normal=normal) for key, item in items}


def _as_declared(value: str | int | float, schema: Json) -> Json:
    """Convert "42" to 42, or 42 to "42", if the JSON Schema allows only the other type."""
    if isinstance(value, str) and not value.isdigit():
        return value
    types, text = _types(schema), str(value)
    if isinstance(value, float):
        text = plain_digits(value).removesuffix(".0")
    if isinstance(value, str) and "string" not in types and types & _NUMERIC and _DIGITS.fullmatch(text):
        return int(text)
    return text if "string" in types and not types & _NUMERIC else value


def _branches(schema: Json) -> list[JsonObject]:
    """List a schema and all of its `anyOf` and `oneOf` alternatives."""
    if not isinstance(schema, dict):
        return []
    return [
        schema,
        *(branch for key in ("anyOf", "oneOf") for each in schema.get(key, ()) for branch in _branches(each)),
    ]


def _types(schema: Json) -> set[str]:
    declared = (branch.get("type", []) for branch in _branches(schema))
    return {name for each in declared for name in ([each] if isinstance(each, str) else each)}


def _subschema(schema: Json, keyword: str) -> JsonObject:
    return next((branch[keyword] for branch in _branches(schema) if isinstance(branch.get(keyword), dict)), {})


def last_page_call(run: Run, call: Call) -> Call | None:
    """Find the latest browser call whose page the model had seen when it proposed `call`, or None."""
    prefix = _sibling(call, "")
    earlier = (each for each in reversed(run.calls.values()) if each.step < call.step and each.tool.startswith(prefix))
    return next(filter(_shows_a_page, earlier), None)


def grounded(run: Run, call: Call, tool: Tool, arguments: JsonObject) -> JsonObject:
    """Add the role, label and target of the chosen element to a browser call's arguments. Raises `Refused`.

    Only the run's state is read, so the model, policy and the approver all judge the same view of the page.
    """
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
    """Tell whether a call's result is a browser page. A result typed in by an operator does not count."""
    pictured = call.stage == "settled" and call.outcome is not None and bool(call.outcome.artifacts)
    return pictured and isinstance(call.result, dict) and isinstance(call.result.get("outline"), list)


def _sibling(call: Call, member: str) -> str:
    return member_name(call.tool.partition("__")[0], member)
