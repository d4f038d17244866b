"""Building the YAML file of a tool from an OpenAPI operation."""

import io
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from urllib.parse import quote

from pydantic import ValidationError
from ruamel.yaml import YAML, ScalarNode
from ruamel.yaml.representer import SafeRepresenter

from pawl.domain.tools import Effect
from pawl.domain.values import Json, JsonObject, to_json
from pawl.features.tools.openapi.arguments import Arguments
from pawl.features.tools.openapi.document import Operation, Spec, Unsupported
from pawl.features.tools.openapi.schemas import prose
from pawl.features.tools.openapi.security import credentials_of
from pawl.workspace.agents import OWN_TOOLS
from pawl.workspace.documents import MAX_BYTES
from pawl.workspace.personal_arguments import personal_arguments
from pawl.workspace.tools import tool_model
from pawl.workspace.variables import escape_variables, replace_variables

EFFECTS: dict[str, Effect] = {"GET": "read", "POST": "write", "PUT": "write", "PATCH": "write", "DELETE": "delete"}
ANYWHERE = "https://service.invalid"
"""A dummy address for checking a tool whose real address is not known yet."""

_MAX_DESCRIPTION_CHARS = 600
_WIDTH = 116
_REFUSAL_ADVICE = """\
# This service seems to report failures in the body of a successful response. If it has then changed nothing,
# uncomment these lines, so that the call counts as failed and uses up no total. Narrow the condition to
# leave out errors after which the service may have acted, such as an internal error.
# result:
#   refused_when: {}
"""

_REFUSAL_CONDITIONS = {
    **{(name, "boolean"): f"result.{name} == false" for name in ("ok", "success", "succeeded", "isSuccess", "Success")},
    **{(name, "integer"): f"result.{name} > 0" for name in ("errcode", "errCode", "errno")},
}
"""Conditions that detect a failure reported in a successful response, by field name and type.

A code is tested with `> 0`, because a negative one tends to mean an internal error, after which the service may have
acted, and because `null != 0` would be true.
"""
_MAX_PARTS = 200


class _ToolFileRepresenter(SafeRepresenter):
    """Writes YAML with quotes around any text that might not be read back as it was."""

    def ignore_aliases(self, data: Json) -> bool:
        return True

    def represent_text(self, text: str) -> ScalarNode:
        is_plain = text.isprintable() and not text.startswith(("?", ":"))
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if is_plain else '"')


_ToolFileRepresenter.add_representer(str, _ToolFileRepresenter.represent_text)


@dataclass(frozen=True)
class ToolFile:
    """The definition of an imported tool, and the comments that go into its file."""

    definition: JsonObject
    comments: list[str]
    variables: dict[str, str]
    """The environment variables that the file reads, each with what to put in it."""
    suggested_refusal: str | None = None
    may_need_reveal: tuple[str, ...] = ()
    """The arguments that might carry personal data, for which a person must decide whether to send real values."""

    @cached_property
    def text(self) -> str:
        lines = [line for comment in self.comments for line in textwrap.wrap(prose(comment), _WIDTH)]
        text = io.StringIO()
        text.write("# yaml-language-server: $schema=../.pawl/schemas/tool.json\n")
        text.writelines(f"# {line}\n" for line in lines)
        for key, value in self.definition.items():
            yaml = YAML(typ="safe", pure=True)
            yaml.default_flow_style = None if key == "parameters" else False  # None keeps a short schema on one line
            yaml.Representer, yaml.width = _ToolFileRepresenter, 2**16
            yaml.representer.sort_base_mapping_type_on_output = False
            yaml.indent(mapping=2, sequence=4, offset=2)
            yaml.dump({key: value}, text)
        if self.suggested_refusal:
            text.write(_REFUSAL_ADVICE.format(self.suggested_refusal))
        return text.getvalue()


def tool_file(spec: Spec, operation: Operation, name: str, address: str, refused_when: str | None = None) -> ToolFile:
    """Build an operation's tool file. `address` may read a variable. Raises `Unsupported`."""
    spec.resolved(operation.shared)
    if operation.method not in EFFECTS:
        raise Unsupported(f"a tool cannot send {operation.method}")
    if name in OWN_TOOLS:
        raise Unsupported(f"a built-in tool is named {name}. Give it a --prefix")
    operation = spec.upgraded(operation)
    credentials = credentials_of(spec, operation, address)
    arguments = Arguments(spec, operation, credentials)
    query = "&".join(f"{quote(key, safe='')}={value}" for key, value in credentials.query.items())
    cookies = "; ".join(f"{key}={value}" for key, value in credentials.cookies.items())
    headers = arguments.http["headers"] | credentials.headers | ({"Cookie": cookies} if cookies else {})
    rest_of_url = escape_variables(arguments.path) + (query and f"?{query}")
    http = (
        {"method": operation.method, "url": address + rest_of_url}
        | escape_variables(arguments.http)
        | {"headers": headers}
    )
    if client := credentials.oauth2:
        http["oauth2"] = client | escape_variables({key: client[key] for key in ("token_url", "scopes")})
    http |= credentials.files
    if operation.method == "GET":
        del http["query"]
    summary, description = operation.own.get("summary"), operation.own.get("description")
    repeats = str(description).startswith(str(summary))
    definition: JsonObject = {
        "name": name,
        "description": escape_variables(prose(None if repeats else summary, description, limit=_MAX_DESCRIPTION_CHARS)),
        "effect": EFFECTS[operation.method],
        "parameters": escape_variables(arguments.schema),
        "http": {key: value for key, value in http.items() if value},
    }
    personal = list(personal_arguments(definition["parameters"]["properties"]))
    doubtful = tuple(each.name for each in personal if not each.is_certain)
    if certain := [each.name for each in personal if each.is_certain]:
        definition["reveal"] = escape_variables(certain)
    if refused_when:
        definition["result"] = {"refused_when": escape_variables(refused_when)}
    definition["description"] = definition["description"] or escape_variables(prose(operation.label))
    known = ANYWHERE if address.startswith("${") else address
    _check(definition | {"http": definition["http"] | {"url": known + rest_of_url}})
    comments = [
        f"Imported from {spec.title or 'an OpenAPI document'}: {operation.label}",
        "Review the effect, which is guessed from the method: write send if the call reaches a person or an outside "
        "address. Review the descriptions too, since the model reads them.",
        *(["Review oauth2.token_url, which is from the document: the secret is sent there."] if client else []),
        *(["Review reveal: the service gets real values in those arguments."] if certain else []),
        *(
            f"Add {name} to reveal if it has to carry an email address, a phone number or the like."
            for name in doubtful
        ),
        *(f"Set {variable} to {holds}." for variable, holds in credentials.variables.items()),
        *(["The service has deprecated this operation."] if operation.own.get("deprecated") is True else []),
        *dict.fromkeys(arguments.notes),
    ]
    refusal = None if refused_when else _suggest_refusal(spec, operation)
    file = ToolFile(definition, comments, credentials.variables, refusal, doubtful)
    # A file that cannot be loaded would stop the whole workspace. Writing the text is slow, so small ones skip this.
    if len(to_json(definition)) > MAX_BYTES // 20 and len(file.text.encode()) > MAX_BYTES:
        raise Unsupported(f"its tool's file would be larger than {MAX_BYTES // 2**20} MiB")
    return file


def _check(definition: JsonObject) -> None:
    """Validate a tool's definition as the loader would if every variable were set."""
    try:
        tool_model().model_validate(
            replace_variables(definition, lambda found: found[0][1:] if found["escaped"] else "set")
        )
    except ValidationError as error:
        first = error.errors()[0]
        problem = first.get("ctx", {}).get("error", first["msg"])
        where = ".".join(map(str, (*first["loc"], *getattr(problem, "path", ())))) or "name"
        raise Unsupported(f"its tool would be faulty at {where}: {str(problem).rstrip('.')}") from None


def _suggest_refusal(spec: Spec, operation: Operation) -> str | None:
    """Suggest a `result.refused_when` condition, if the operation's successful responses have an error field."""
    responses = operation.own.get("responses")
    for status, response in responses.items() if isinstance(responses, dict) else ():
        with suppress(Unsupported):  # responses are otherwise ignored, so a fault in one is no reason to stop
            for field in _fields_of_response(spec, spec.resolved(response)) if status.startswith("2") else ():
                if field in _REFUSAL_CONDITIONS:
                    return _REFUSAL_CONDITIONS[field]
    return None


def _fields_of_response(spec: Spec, response: Json) -> Iterator[tuple[str, str]]:
    content = response.get("content") if isinstance(response, dict) else None
    for media in content.values() if isinstance(content, dict) else [response]:  # Swagger 2 has no `content`
        if isinstance(media, dict):
            yield from _fields(spec, media.get("schema"))


def _fields(spec: Spec, schema: Json) -> Iterator[tuple[str, str]]:
    """Yield the name and type of each response field that may report a failure, in an object or its parts."""
    parts = [schema]
    for written in islice(parts, _MAX_PARTS):  # the list grows as it is read
        if not isinstance(part := spec.resolved(written), dict):
            continue
        properties = part.get("properties")
        for name, _ in _REFUSAL_CONDITIONS if isinstance(properties, dict) else ():
            if isinstance(target := spec.resolved(part["properties"].get(name)), dict):
                yield name, str(target.get("type"))
        for key in ("allOf", "anyOf", "oneOf"):
            parts += part[key][:_MAX_PARTS] if isinstance(part.get(key), list) else []
