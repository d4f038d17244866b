"""Finding out what a server can do."""

from dataclasses import dataclass

from pawl.domain.models import ModelError, Offer, Prompt, UserMessage
from pawl.domain.values import JsonObject
from pawl.model_runtime.client import Client
from pawl.model_runtime.completion import Completion
from pawl.model_runtime.failures import PARSER_ADVICE
from pawl.model_runtime.rendering import Style, render
from pawl.workspace.settings import Model

_CLOCK = Offer(
    name="get_time",
    description="Tell the time in a city.",
    parameters={"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)


@dataclass(frozen=True, slots=True)
class Probe:
    """What `pawl doctor` reports of one model."""

    address: str
    """Without credentials."""
    served_by: str
    calling: Style
    """The style that works, whatever the settings ask for."""
    context: int | None
    """The context length in tokens, if the server tells."""
    seconds: float
    advice: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Finding:
    style: Style
    served_by: str
    why_not_native: str = ""


async def find_style(client: Client, model: Model) -> Finding:
    """A chat template without tool support drops `tools` silently, which shows only in the prompt's length."""
    bare = await _one_token(client, model)
    try:
        armed = await _one_token(client, model, _CLOCK)
    except ModelError as error:
        if error.failure != "refused":
            raise
        why = "The server refuses requests with tools."
        if PARSER_ADVICE in str(error):
            why = "The server has no tool parser. vLLM needs --enable-auto-tool-choice and a --tool-call-parser."
        return Finding("json", bare.served_by, why)
    if not (bare.input_tokens and armed.input_tokens):
        return Finding("json", bare.served_by, "The server reports no token counts, so tool support cannot be seen.")
    if armed.input_tokens <= bare.input_tokens:
        return Finding("json", bare.served_by, "The model's chat template ignores tools.")
    return Finding("native", bare.served_by)


def context_length(model: Model, listing: list[JsonObject]) -> int | None:
    if model.context:
        return model.context
    for entry in listing:
        if entry.get("id") == model.model or len(listing) == 1:
            meta = entry.get("meta")
            length = entry.get("max_model_len") or (meta.get("n_ctx") if isinstance(meta, dict) else None)
            if isinstance(length, int):
                return length
    return model.embedded.context if model.embedded else None


def advise(model: Model, finding: Finding, context: int | None) -> tuple[str, ...]:
    advice = []
    if finding.style == "json" and model.calling == "native":
        advice.append(f"{finding.why_not_native} 'calling: native' may not work: set 'calling: json'.")
    if finding.style == "json" and model.calling == "auto":
        advice.append(f"{finding.why_not_native} The JSON style is used; 'examples' in an agent's file help it.")
    if finding.style == "native" and model.calling == "json":
        advice.append("This model can call tools natively. Consider 'calling: native'.")
    if context and model.max_output_tokens * 2 > context:
        advice.append(f"'max_output_tokens' takes over half of the context of {context} tokens. Lower it.")
    return tuple(advice)


async def _one_token(client: Client, model: Model, *offers: Offer) -> Completion:
    prompt = Prompt("Be brief.", (UserMessage("Say OK."),), offers)
    return await client.chat(render(prompt, model, "native") | {"max_tokens": 1})
