"""Trying out policy rules that a user sends as text.

Variables such as `${file:PATH}` are not filled in, because the sender must not be able to read the server's files.
"""

import io
from collections.abc import Iterable
from dataclasses import replace

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from pawl.domain.values import Json
from pawl.workspace.documents import ConfigError, Converter, UnreadableFile, YamlDocument, explain_yaml
from pawl.workspace.loader import rule_entries
from pawl.workspace.model import Workspace, WorkspaceError
from pawl.workspace.references import DefinitionSet, check_rules
from pawl.workspace.rules import Rule

_FILE = "candidate"
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def with_pasted_rules(workspace: Workspace, text: str) -> Workspace:
    """Return the workspace with its YAML rules replaced by those in `text`. Rego stays. Raises `WorkspaceError`."""
    try:
        documents = _documents(text)
    except UnreadableFile as error:
        raise WorkspaceError([ConfigError(_FILE, error.line, str(error))]) from None
    errors = [] if documents else [ConfigError(_FILE, 1, "there are no rules. If that is meant, write 'rules: []'.")]
    rules: DefinitionSet[Rule] = DefinitionSet("rule", "id")
    for entry in rule_entries(documents, errors):
        rules.add(entry, entry.parse(Rule, errors), errors)
    agents = DefinitionSet("agent", "name", workspace.agent_sources, workspace.agents)
    errors += check_rules(agents, DefinitionSet("tool", "name", workspace.tool_sources, workspace.tools), rules)
    if errors:
        raise WorkspaceError(errors)
    return replace(workspace, rules=tuple(rules.valid.values()))


def as_yaml(rules: Iterable[Rule]) -> str:
    """Write rules as the text of a policy file, for someone to edit into a candidate policy."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.sort_base_mapping_type_on_output, yaml.width = False, 4096  # type: ignore[assignment]
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump({"rules": [_as_typed(rule.model_dump(mode="json", exclude_defaults=True)) for rule in rules]}, text)
    return text.getvalue()


def _as_typed(value: Json, key: str = "") -> Json:
    if isinstance(value, dict):
        return {name: _as_typed(item, name) for name, item in value.items()}
    if not (isinstance(value, float) and value.is_integer()):
        return value
    if key not in ("within", "expires"):
        return int(value)
    return next(f"{int(value) // size}{unit}" for unit, size in _UNITS.items() if value % size == 0)


def _documents(text: str) -> list[YamlDocument]:
    yaml = YAML(typ="safe", pure=True)
    try:
        nodes = list(yaml.compose_all(text))
    except MarkedYAMLError as error:
        raise UnreadableFile(error.problem_mark.line + 1, explain_yaml(error)) from None
    except (YAMLError, RecursionError, AssertionError, ValueError):
        raise UnreadableFile(1, "this cannot be read as YAML. Look for a control character, or deep nesting.") from None
    documents = [YamlDocument(_FILE) for _ in nodes]
    for document, node in zip(documents, nodes, strict=True):
        document.value = document.written = Converter(yaml, document).convert_as_written(node, text)
    return [document for document in documents if document.value is not None]
