"""Running a tool's checks on its result, and choosing what the model sees of the result and its metadata."""

import re
from collections.abc import Callable, Mapping

from pawl.domain.errors import ExpressionError
from pawl.domain.events import CallEvaluated
from pawl.domain.expressions import scope
from pawl.domain.paths import ANY, cover_all, parse_paths, select
from pawl.domain.run import Call, Run
from pawl.domain.tools import names_of
from pawl.domain.values import Json, JsonObject, to_text
from pawl.tools.http.config import Http
from pawl.workspace.tools import Check, Result, Tool


def evaluate(call: Call, tool: Tool | None, real: Callable[[Json], Json]) -> CallEvaluated:
    """Check a tool's unmasked result against its schema and checks, and return the event with what the model sees."""
    assert call.outcome
    if call.outcome.status != "ok":
        return CallEvaluated(call=call.id, verdict="error")
    if tool is None:  # its `select` went with it, and may have hidden something
        return CallEvaluated(call=call.id, verdict="unchecked", shown="Done. The tool has since been removed.")
    rules = tool.result
    problems = _problems(call, rules, real) if rules.validator or rules.checks else []
    whole = to_text(call.result)
    chosen, labels = selected(call.result, rules), call.outcome.labels
    shown = clip(whole if rules.select is None else to_text(chosen), rules.max_chars)
    metadata = shown_metadata(call.outcome.metadata, chosen, tool)
    is_trusted = not labels.tainted if labels else cover_all(chosen, parse_paths(rules.trusted))
    return CallEvaluated(
        call=call.id,
        verdict="failed" if problems else "passed" if rules.validator or rules.checks else "unchecked",
        problems=tuple(problems),
        shown=None if shown == whole else shown,
        metadata=clip(to_text(metadata), rules.max_chars) if metadata else None,
        trusted=() if labels else rules.trusted,  # a model wrote it
        clean=not problems and is_trusted and not taints(metadata, tool),
    )


def sandbox_inputs(run: Run, tool: Tool, tools: Mapping[str, Tool]) -> JsonObject:
    """Collect the tool results that a code sandbox gets as files: unclipped, but only fields the model may see."""
    wanted = tool.config.input_tools
    names = [name for name in run.results if name in tools and not names_of(name).isdisjoint(wanted)]
    return {name: selected(run.results[name], tools[name].result) for name in names}


def selected(result: Json, rules: Result) -> Json:
    """Return the fields of a tool's result that its `select` setting lets the model see, or all of it without one."""
    return result if rules.select is None else select(result, [path.split(".") for path in rules.select])


def _problems(call: Call, rules: Result, real: Callable[[Json], Json]) -> list[str]:
    variables, problems = real({"args": call.arguments, "result": call.result}), []
    if rules.validator and rules.select is None:
        problems = rules.validator.masked_problems(variables["result"], call.result)
    elif rules.validator:  # a schema's complaint quotes the value, which `select` may be there to keep from the model
        problems = rules.validator.problems(variables["result"], quote=False)
    failed = (check for check in rules.checks if not _holds(check, variables))
    return problems + [check.message or f"`{check.that}` does not hold" for check in failed]


def _holds(check: Check, variables: JsonObject) -> bool:
    try:
        return check.expression.holds(scope(variables))
    except ExpressionError:
        return False


def clip(text: str, limit: int) -> str:
    """Truncate a text to `limit` characters, and append a notice if anything was cut."""
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n[Clipped: only the first {limit} of {len(text)} characters are shown.]"


_WORD = re.compile(r"[^\W_]+")
_NUMBER = re.compile(r"[0-9]+|(?=[a-f]*[0-9])[0-9a-f]+|[a-f]{4}")
"""Matches a word in a header that is only an id: a decimal or hex number, or a UUID group such as `beef`."""
_PUNCTUATION = re.compile(r"""[\w/:.?&=,;"<> *-]*""", re.ASCII)


def shown_metadata(metadata: JsonObject | None, result: Json, tool: Tool) -> JsonObject:
    """Return the metadata, such as HTTP status and headers, that the model sees beside a tool's `result`."""
    shown = dict(metadata or {})
    if tool.result.select is not None:  # an MCP tool's text may repeat the fields that `select` hides
        shown.pop("content", None)
    if headers := _shown_headers(shown.pop("headers", {}), result, tool):
        return shown | {"headers": headers}
    return {} if result is not None and shown == {"status": "200 OK"} else shown


def taints(shown: JsonObject, tool: Tool) -> bool:
    """Tell whether the metadata shown with a tool's result, such as HTTP headers, may contain untrusted text."""
    if ANY in tool.result.trusted:
        return False
    has_text = bool(shown.keys() - {"status", "headers"})
    return has_text or not all(_is_wordless(value, tool) for value in shown.get("headers", {}).values())


def _shown_headers(headers: JsonObject, result: Json, tool: Tool) -> JsonObject:
    """Return the HTTP response headers that the model sees.

    If the result is trusted and the tool's file chose no headers, those with free text are dropped, as they would make
    the result untrusted.
    """
    is_chosen = not isinstance(tool.config, Http) or tool.config.response_headers is not None
    if is_chosen or ANY in tool.result.trusted or not cover_all(result, parse_paths(tool.result.trusted)):
        return headers
    return {
        name: value for name, value in headers.items() if _is_wordless(value, tool) or (not result and name != "etag")
    }


def _is_wordless(value: str, tool: Tool) -> bool:
    """Tell whether a header holds only numbers and words from the tool's own URL, as `/tickets/8841` does."""
    own = set(_WORD.findall(tool.config.url.lower())) if isinstance(tool.config, Http) else set()
    words = _WORD.findall(value.lower())
    return bool(_PUNCTUATION.fullmatch(value)) and all(word in own or _NUMBER.fullmatch(word) for word in words)
