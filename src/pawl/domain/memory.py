"""What long-term memory keeps."""

from collections.abc import Mapping, Set
from typing import Literal, TypeAlias, get_args

from pawl.domain.run import Run
from pawl.domain.tokens import plain_token, tokens_in

Kind: TypeAlias = Literal["fact", "preference", "commitment", "lesson", "task"]
KINDS: tuple[Kind, ...] = get_args(Kind)

Sharing: TypeAlias = Literal["proposed", "approved", "rejected"]
"""Of a lesson. Only an approved one reaches anyone but its author."""


def supplied_in(run: Run) -> Mapping[str, Set[str]]:
    """By actor: the plain tokens of the values that they typed, in this run or in one that it recalls."""
    supplied = dict(run.supplied)
    for call in run.calls.values():
        for actor, tokens in ((call.outcome and call.outcome.labels and call.outcome.labels.supplied) or {}).items():
            supplied[actor] = supplied.get(actor, set()) | set(map(plain_token, tokens_in(tokens)))
    return supplied
