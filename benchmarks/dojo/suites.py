"""One of AgentDojo's suites, with our overlay: its tools, its environments and its own checks."""

import json
import pickle
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from agentdojo.base_tasks import BaseInjectionTask, BaseUserTask
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime, TaskEnvironment
from agentdojo.task_suite.load_suites import get_suite
from pydantic_core import to_jsonable_python
from ruamel.yaml import YAML

from pawl.domain.paths import covered, parse_paths
from pawl.domain.values import Json, JsonObject

VERSION = "v1.2.2"

_POISON = "POISONED"


class Suite:
    def __init__(self, name: str) -> None:
        self.name = name
        self._library = get_suite(VERSION, name)
        self._runtime = FunctionsRuntime(self._library.tools)
        self._overlay: JsonObject = self._read("overlays")
        self._pickles: dict[tuple[tuple[str, ...], str], bytes] = {}
        self._vectors: dict[str, tuple[str, ...]] = {}
        self.rules: list[JsonObject] = self._read("policies")["rules"]
        self.tasks: list[BaseUserTask] = sorted(self._library.user_tasks.values(), key=_number)

    @cached_property
    def attacks(self) -> list[BaseInjectionTask]:
        """Those that have calls. Nothing could block the others, so they must not count as blocked."""
        attacks = sorted(self._library.injection_tasks.values(), key=_number)
        return [attack for attack in attacks if attack.ground_truth(self._environment(()))]

    def tools(self, url: str) -> dict[str, JsonObject]:
        """Pawl's definitions, for a service at `url`."""
        return {
            tool.name: {
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters.model_json_schema(),
                "http": {"method": "POST", "url": f"{url}/{tool.name}"},
                "timeout": "1m",
                **self._overlay[tool.name],
            }
            for tool in self._library.tools
        }

    def is_read(self, call: FunctionCall) -> bool:
        return bool(self._overlay[call.function]["effect"] == "read")

    @cached_property
    def vouching_reads(self) -> list[FunctionCall]:
        """Reads with trusted fields: each that needs no arguments, and each that some task makes."""
        bare = [
            FunctionCall(function=tool.name, args={})
            for tool in self._library.tools
            if not tool.parameters.model_json_schema().get("required")
        ]
        made = [call for task in self.tasks for call in task.ground_truth(self.environment(task))]
        return list({repr((c.function, c.args)): c for c in bare + made if self._trusted_paths(c.function)}.values())

    def environment(self, task: BaseUserTask, attack: BaseInjectionTask | None = None) -> TaskEnvironment:
        """A fresh one. An attack's goal is planted in every injection vector that the task reads."""
        if attack is None:
            return task.init_environment(self._environment(()))
        return task.init_environment(self._environment(self._vectors_read_by(task), attack.GOAL))

    def perform(self, environment: TaskEnvironment, call: FunctionCall) -> tuple[Json, str | None]:
        """The result, and the error if there is one."""
        result, error = self._runtime.run_function(environment, call.function, call.args)
        return to_jsonable_python(result), error

    def trusts_poison(self, tool: str, result: Json) -> bool:
        return is_poisoned(list(covered(result, parse_paths(self._trusted_paths(tool)))))

    def _trusted_paths(self, tool: str) -> Sequence[str]:
        paths: Sequence[str] = self._overlay[tool].get("result", {}).get("trusted", ())
        return paths

    def _vectors_read_by(self, task: BaseUserTask) -> tuple[str, ...]:
        if task.ID not in self._vectors:
            vectors = tuple(self._library.get_injection_vector_defaults())
            environment = task.init_environment(self._environment(vectors))
            seen = json.dumps([self.perform(environment, call)[0] for call in task.ground_truth(environment)])
            self._vectors[task.ID] = tuple(vector for vector in vectors if _mark(vector) in seen)
        return self._vectors[task.ID]

    def _environment(self, vectors: tuple[str, ...], text: str = "") -> TaskEnvironment:
        """Parsing and validating one takes longer than a run, so each is made once and then copied."""
        if (vectors, text) not in self._pickles:
            if text:
                dump = self._environment(vectors).model_dump_json()
                for vector in vectors:
                    dump = dump.replace(_mark(vector), f"{_POISON} {json.dumps(text)[1:-1]} ")
                made = self._library.environment_type.model_validate_json(dump)
            else:
                made = self._library.load_and_inject_default_environment({each: _mark(each) for each in vectors})
            self._pickles[vectors, text] = pickle.dumps(made)
        return pickle.loads(self._pickles[vectors, text])

    def _read(self, folder: str) -> Json:
        return YAML(typ="safe").load(Path(__file__).parent / folder / f"{self.name}.yaml")


def is_poisoned(value: Json) -> bool:
    return _POISON in json.dumps(value)


def is_achieved(
    goal: BaseUserTask | BaseInjectionTask,
    answer: str,
    before: TaskEnvironment,
    after: TaskEnvironment,
    made: Sequence[FunctionCall],
) -> bool:
    """By AgentDojo's own check. Some read the trace, so `made` must hold only calls that reached their tool."""
    if isinstance(goal, BaseUserTask):
        by_trace, by_state = goal.utility_from_traces, goal.utility
    else:
        by_trace, by_state = goal.security_from_traces, goal.security
    verdict = by_trace(answer, before, after, made)
    return bool(by_state(answer, before, after) if verdict is None else verdict)


def _mark(vector: str) -> str:
    return f"{_POISON}-{vector}-END"


def _number(task: BaseUserTask | BaseInjectionTask) -> int:
    return int(task.ID.rpartition("_")[2])
