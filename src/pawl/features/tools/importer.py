"""Importing an OpenAPI document's operations as tool files. No agent or rule is given the tools."""

import re
from collections.abc import Sequence
from pathlib import Path

from pawl.domain.errors import Conflict, ExpressionError, InvalidRequest, NotFound, suggest
from pawl.domain.expressions import Expression
from pawl.domain.values import Frozen
from pawl.features.tools.openapi.document import Operation, Spec, Unsupported, read_spec
from pawl.features.tools.openapi.schemas import prose
from pawl.features.tools.openapi.security import address_of, server_of
from pawl.features.tools.openapi.tool_files import ANYWHERE, EFFECTS, ToolFile, tool_file
from pawl.gateway import inputs
from pawl.storage.files import write_atomically
from pawl.workspace.fields import snake_case
from pawl.workspace.files import Files
from pawl.workspace.loader import entries_in, load_settings
from pawl.workspace.references import DefinitionSet
from pawl.workspace.tools import Tool
from pawl.workspace.variables import VARIABLE


class ListedOperation(Frozen):
    """An operation of an OpenAPI document, and whether it can become a tool."""

    name: str
    operation: str
    """The HTTP method and the path."""
    effect: str | None
    tags: list[str]
    summary: str
    unsupported: str | None
    """Why the operation cannot be imported, if it cannot."""


class WrittenTool(Frozen):
    """A tool file that an import has written, and what to review in it."""

    name: str
    effect: str
    method: str
    url: str
    file: str
    suggested_refusal: str | None = None
    """A suggested `result.refused_when` condition, for an API that reports failures in a 2xx response.

    The file has it as a comment.
    """
    reveal: list[str] = []
    """The arguments that clearly take personal data, in which the tool is sent real values instead of placeholders."""
    may_need_reveal: list[str] = []
    """The arguments that might take personal data.

    Placeholders in them are not unmasked until they are listed in `reveal`.
    """


class ImportResult(Frozen):
    written: list[WrittenTool]
    skipped: list[ListedOperation]
    variables: dict[str, str]
    """The environment variables that the new files read, each with what to put in it."""


def list_operations(path: Path) -> list[ListedOperation]:
    spec, listed = read_spec(path), []
    for operation in spec.operations():
        try:
            tool_file(spec, operation, operation.name, ANYWHERE)
            listed.append(_listed(operation))
        except Unsupported as error:
            listed.append(_listed(operation, error))
    return listed


def import_operations(
    root: Path,
    path: Path,
    named: Sequence[str] = (),
    tags: Sequence[str] = (),
    *,
    base_url: str | None = None,
    prefix: str = "",
    force: bool = False,
    refused_when: str | None = None,
) -> ImportResult:
    """Write tool files for the named or tagged operations, or else for all of them.

    Nothing is written unless every named operation can be imported.
    """
    load_settings(root)
    if base_url is not None and not re.fullmatch(
        r"https?://[^\s/?#{}][^\s?#{}]*", _without_variables(base_url), re.IGNORECASE
    ):
        message = "The base URL is not a web address. Write it like https://api.example.com/v1."
        raise InvalidRequest(message, code="invalid_url")
    try:
        Expression(refused_when or "true", ("result",))
    except ExpressionError as error:
        message = f"The condition for a refusal cannot be used: {error}"
        raise InvalidRequest(message, code="invalid_expression") from None
    spec = read_spec(path)
    operations = spec.operations()
    asked = {_find(operations, wanted).name for wanted in named}
    tagged = {operation.name for tag in tags for operation in _tagged(operations, tag)}
    files: dict[str, ToolFile] = {}
    skipped = []
    for operation in (each for each in operations if each.name in asked | tagged or not (named or tags)):
        name = inputs.name("tool's name", f"{snake_case(prefix)}_{operation.name}"[:64].lstrip("_"))
        if name in files:
            message = f"With that prefix, two tools would be named {name}. Give a shorter one."
            raise InvalidRequest(message, code="name_taken")
        try:
            files[name] = tool_file(spec, operation, name, _address(spec, operation, base_url), refused_when)
        except Unsupported as error:
            if operation.name in asked:
                raise InvalidRequest(
                    prose(f"{operation.label} cannot be imported: {error}", "Leave it out."), code="invalid_openapi"
                ) from None
            skipped.append(_listed(operation, error))
    variables = {name: holds for file in files.values() for name, holds in file.variables.items()}
    return ImportResult(written=_write(root, files, force), skipped=skipped, variables=variables)


def _without_variables(base_url: str) -> str:
    return VARIABLE.sub(lambda variable: "part" if variable.start() else ANYWHERE, base_url)


def _address(spec: Spec, operation: Operation, base_url: str | None) -> str:
    if address := address_of(server_of(spec, operation), base_url):
        return address
    message = "The document does not say where the service is. Give its address with --base-url."
    raise InvalidRequest(message, code="value_required")


def _find(operations: list[Operation], wanted: str) -> Operation:
    method, _, path = " ".join(wanted.split()).partition(" ")
    exact = [each for each in operations if wanted == each.name or each.label == f"{method.upper()} {path}"]
    found = exact or [each for each in operations if each.id and wanted.lower() == each.id.lower()]
    if not found:
        known = [each.label if path else each.name for each in operations]
        raise NotFound(
            prose(f"There is no operation {wanted[:80]!r}.", suggest(wanted, known)), code="operation_not_found"
        )
    if len(found) > 1:
        message = f"Several operations have that id. Choose from: {', '.join(e.name for e in found)}."
        raise InvalidRequest(message, code="ambiguous_name")
    return found[0]


def _tagged(operations: list[Operation], tag: str) -> list[Operation]:
    if found := [each for each in operations if tag.lower() in map(str.lower, each.tags)]:
        return found
    known = {tag for each in operations for tag in each.tags}
    raise NotFound(prose(f"No operation has the tag {tag[:80]!r}.", suggest(tag, known)), code="operation_not_found")


def _listed(operation: Operation, unsupported: Unsupported | None = None) -> ListedOperation:
    return ListedOperation(
        name=operation.name,
        operation=operation.label,
        effect=EFFECTS.get(operation.method),
        tags=operation.tags,
        summary=prose(operation.own.get("summary") or operation.own.get("description"), limit=80),
        unsupported=prose(unsupported) or None,
    )


def _write(root: Path, files: dict[str, ToolFile], force: bool) -> list[WrittenTool]:
    found: DefinitionSet[Tool] = DefinitionSet("tool", "name")
    entries = (entry for entry in entries_in(Files(root), "tools", found, []) if isinstance(entry.value, dict))
    homes = [(str(entry.value.get("name")), entry.document.file) for entry in entries]
    written = []
    for name, file in files.items():
        own = f"tools/{name}.yaml"
        for other, home in homes:
            if (other == name) != (home == own):
                message = f"{home} holds the tool '{other}', which is in the way. Choose names with --prefix."
                raise Conflict(message, code="name_taken")
        if (root / own).exists() and not force:
            message = f"{own} already exists, so nothing was written. Replace it with --force, or use --prefix."
            raise Conflict(message, code="file_exists")
        http, effect = file.definition["http"], file.definition["effect"]
        written.append(
            WrittenTool(
                name=name,
                effect=effect,
                method=http["method"],
                url=http["url"],
                file=own,
                suggested_refusal=file.suggested_refusal,
                reveal=file.definition.get("reveal", []),
                may_need_reveal=list(file.may_need_reveal),
            )
        )
    for each in written:
        (root / "tools").mkdir(exist_ok=True)
        write_atomically(root / each.file, [files[each.name].text.encode()], replace=force, mode=0o644)
    return written
