"""Works out a model's capabilities: defaults from its name, and the rest by probing its server."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

from pawl.domain.models import ModelError, ModelMessage, Observation, Prompt, ProposedCall, ToolSpec, Turn, UserMessage
from pawl.domain.values import JsonObject
from pawl.model_runtime.client import PARSER_ADVICE, Completion
from pawl.model_runtime.rendering import DEFAULT_DIALECT, RequestDialect, Style
from pawl.workspace.settings import Model

_REPLY_TOKENS, _THINKING_TOKENS = 4096, 8192
_THINKING_SECONDS = 300.0

Ask: TypeAlias = Callable[[Prompt], Awaitable[Completion]]
"""A function that probes a model: it sends a prompt and asks for a reply of only one token."""

NO_CACHE_SALT = (
    "The server refuses 'cache_salt', so it is left out, and tenants share any prefix cache that the server has. "
    "Upgrade the server or the proxy before it, or accept that with 'cache_salt: false'."
)
_BARE = Prompt("Be brief.", (UserMessage("Say OK."),))
_CLOCK = ToolSpec(
    name="get_time",
    description="Tell the time in a city.",
    parameters={"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)


@dataclass(frozen=True, slots=True)
class Sampling:
    """The sampling parameters that a model's makers recommend."""

    temperature: float
    top_p: float
    top_k: int | None = None


@dataclass(frozen=True, slots=True)
class ModelFamily:
    """The defaults for models whose names match a pattern.

    A family with sampling parameters both with and without thinking can toggle thinking, which is off by default.
    """

    pattern: str
    direct: Sampling | None = None
    thinking: Sampling | None = None
    dialect: RequestDialect = DEFAULT_DIALECT


_QWEN, _QWEN_THINKING = Sampling(0.7, 0.8, 20), Sampling(0.6, 0.95, 20)
_FAMILIES = (  # the first match counts, as a distilled model is named after two families
    ModelFamily(r"deepseek-r1", thinking=Sampling(0.6, 0.95)),
    ModelFamily(r"qwen-?3.*thinking|qwq", thinking=_QWEN_THINKING),
    ModelFamily(r"qwen-?3.*(instruct|coder)", direct=_QWEN),
    ModelFamily(r"qwen-?3", direct=_QWEN, thinking=_QWEN_THINKING),
    ModelFamily(r"gpt-oss", thinking=Sampling(1.0, 1.0), dialect=RequestDialect(strict=True, returns_reasoning=True)),
    ModelFamily(
        r"(mis|mix|minis|magis|devs|codes)tral",
        dialect=RequestDialect(strict=True, refused=frozenset({"chat_template_kwargs"})),
    ),
    ModelFamily(r"llama-?3", dialect=RequestDialect(strict=True)),
)
_UNKNOWN = ModelFamily("")


def family_of(model: Model, listed: JsonObject) -> ModelFamily:
    """Return the defaults for a model's family, such as Qwen 3, by its name or the real name in the server's list."""
    embedded = (model.embedded.source, model.embedded.file) if model.embedded else ()
    names = " ".join(str(name) for name in (model.model, listed.get("root"), *embedded) if name)
    return next((family for family in _FAMILIES if re.search(family.pattern, names, re.IGNORECASE)), _UNKNOWN)


def with_defaults(model: Model, family: ModelFamily, context: int | None) -> Model:
    """Return a model's settings, with its family's defaults for those that pawl.yaml leaves out."""
    switch = (model.extra_body.get("chat_template_kwargs") or {}).get("enable_thinking")
    thinks = bool(switch if model.thinking is None else model.thinking) or bool(family.thinking and not family.direct)
    sampling = (thinks and family.thinking) or family.direct
    defaults: JsonObject = {"timeout": _THINKING_SECONDS} if thinks else {}
    if thinks or sampling:
        cap = _THINKING_TOKENS if thinks else _REPLY_TOKENS
        defaults["max_output_tokens"] = min(cap, context // 2) if context else cap
    if sampling:
        defaults |= {"temperature": sampling.temperature, "top_p": sampling.top_p}
    changes = {name: value for name, value in defaults.items() if name not in model.model_fields_set}
    if sampling and sampling.top_k:
        changes["extra_body"] = {"top_k": sampling.top_k, **model.extra_body}
    if family.direct and family.thinking:
        changes["thinking"] = thinks
    return model.model_copy(update=changes)


@dataclass(frozen=True, slots=True)
class ModelProbe:
    """What `pawl doctor` found out about a model and its server."""

    address: str
    """The server's URL, without credentials."""
    served_by: str
    calling: Style
    """How the model can call tools, natively or through a JSON reply, as found by probing and not from the settings."""
    context: int | None
    """The context length in tokens, if the server reports it."""
    seconds: float
    advice: tuple[str, ...] = ()
    ok: bool = True
    """False if the server refuses `cache_salt`, which keeps one tenant's cached prompts from another's."""


@dataclass(frozen=True, slots=True)
class DetectedStyle:
    """Whether a model was found to call tools natively or through a JSON reply and, if not natively, why."""

    style: Style
    served_by: str
    why_not_native: str = ""


async def find_style(ask: Ask, cache_salt: str | None = None) -> DetectedStyle:
    """Detect native tool calling by sending a prompt with and without a tool.

    A chat template without tool support drops `tools` silently, which shows only in the prompt's
    length.
    """
    bare = await ask(replace(_BARE, cache_salt=cache_salt))
    try:
        armed = await ask(replace(_BARE, offers=(_CLOCK,), cache_salt=cache_salt))
    except ModelError as error:
        if error.failure != "refused":
            raise
        why = "The server refuses requests with tools."
        if PARSER_ADVICE in str(error):
            why = "The server has no tool parser. vLLM needs --enable-auto-tool-choice and a --tool-call-parser."
        return DetectedStyle("json", bare.served_by, why)
    if not (bare.input_tokens and armed.input_tokens):
        return DetectedStyle(
            "json", bare.served_by, "The server reports no token counts, so tool support cannot be seen."
        )
    if armed.input_tokens <= bare.input_tokens:
        return DetectedStyle("json", bare.served_by, "The model's chat template ignores tools.")
    return DetectedStyle("native", bare.served_by)


async def reads_reasoning(ask: Ask) -> bool:
    """Tell whether the model sees its earlier reasoning when that is sent back, by comparing prompt token counts."""
    counts = []
    for reasoning in ("", "The user wants to know the time, so I will look at the clock."):
        turn = Turn(reasoning=reasoning, calls=(ProposedCall(tool=_CLOCK.name, arguments={"city": "Oslo"}),))
        called = ModelMessage(turn, (Observation("call00001", "12:00"),))
        try:
            reply = await ask(replace(_BARE, messages=(*_BARE.messages, called), offers=(_CLOCK,)))
        except ModelError as error:
            if error.failure != "refused":
                raise
            return False
        counts.append(reply.input_tokens or 0)
    return counts[1] > counts[0]


def listed_entry(model: Model, listing: list[JsonObject]) -> JsonObject:
    """Find the model in its server's list. The result is empty if it is not there."""
    return next((entry for entry in listing if entry.get("id") == model.model or len(listing) == 1), {})


def context_length(model: Model, listed: JsonObject) -> int | None:
    """Return the context length in tokens: the lower of the server's and the configured one."""
    meta = listed.get("meta")
    length = listed.get("max_model_len") or (meta.get("n_ctx") if isinstance(meta, dict) else None)
    if isinstance(length, int) and length > 0:
        return min(length, model.context or length)
    return model.context or (model.embedded.context if model.embedded else None)


def advise(model: Model, family: ModelFamily, finding: DetectedStyle, context: int | None) -> tuple[str, ...]:
    """Suggest changes to a model's settings, given what probing found."""
    advice = []
    if finding.style == "json" and model.calling == "native":
        advice.append(f"{finding.why_not_native} 'calling: native' may not work: set 'calling: json'.")
    if finding.style == "json" and model.calling == "auto":
        advice.append(f"{finding.why_not_native} The JSON style is used; 'examples' in an agent's file help it.")
    if finding.style == "native" and model.calling == "json":
        advice.append("This model can call tools natively. Consider 'calling: native'.")
    if context and model.max_output_tokens * 2 > context:
        advice.append(f"'max_output_tokens' takes over half of the context of {context} tokens. Lower it.")
    if family.thinking and model.temperature == 0:
        advice.append("With 'temperature: 0' this model may repeat itself without end. Remove the key.")
    return tuple(advice)
