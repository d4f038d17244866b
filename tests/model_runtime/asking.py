"""A prompt to ask with, and a runtime that plain test functions can call."""

import asyncio
from dataclasses import replace
from typing import Any

import pytest

from pawl.domain.models import ModelError, ModelMessage, Observation, Prompt, ProposedCall, ToolSpec, Turn, UserMessage
from pawl.domain.values import storable
from pawl.model_runtime.runtime import ModelRuntime

STOCK = ToolSpec(
    name="get_stock",
    description="Count the stock of a product.",
    parameters={
        "type": "object",
        "properties": {
            "sku": {"type": "string"},
            "count": {"type": "integer"},
            "price": {"anyOf": [{"type": "number"}, {"type": "null"}]},
            "exact": {"type": "boolean"},
            "sites": {"type": "array"},
            "filter": {"$ref": "#/$defs/Filter"},
            "either": {"type": ["string", "integer"]},
        },
        "$defs": {"Filter": {"type": "object"}},
    },
)
SITES = ToolSpec(name="list_sites", description="List the sites.", parameters={"type": "object", "properties": {}})
PROMPT = Prompt("Keep the stock.", (UserMessage("How many of A?"),), (STOCK, SITES))


def step(tool: str, arguments: dict[str, Any], result: str, thought: str = "") -> ModelMessage:
    turn = Turn(thought=thought, calls=(ProposedCall(tool=tool, arguments=arguments),))
    return ModelMessage(turn, (Observation("abcdef123", result),))


class Asker:
    def __init__(self, runtime: ModelRuntime, runner: asyncio.Runner) -> None:
        self.runtime = runtime
        self.run = runner.run

    def ask(self, prompt: Prompt = PROMPT, **changes: Any) -> Turn:
        """Every turn of every test is held to the contract here."""
        turn = self.run(self.runtime.complete("default", replace(prompt, **changes)))
        assert [bool(turn.calls), turn.answer is not None, turn.fault is not None].count(True) == 1
        assert storable(turn.model_dump()) == turn.model_dump(mode="json")
        return turn

    def fails(self, prompt: Prompt = PROMPT, **changes: Any) -> ModelError:
        with pytest.raises(ModelError) as caught:
            self.ask(prompt, **changes)
        return caught.value
