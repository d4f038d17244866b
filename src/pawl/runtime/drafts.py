"""The partial answers that models are still writing. They are not recorded, so nothing may rely on them.

Readers poll for the text, so a run that nobody watches does no extra work for each streamed chunk.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from pawl.domain.models import Peek
from pawl.domain.placeholders import Values, adopt_placeholders, without_open_placeholder
from pawl.domain.run import Run
from pawl.domain.switches import RunScope
from pawl.gateway.masking.vault import MAX_VALUES


class ReadableDraft(Protocol):
    @property
    def scope(self) -> RunScope: ...

    def text(self, lead_in: float) -> str: ...


@dataclass(frozen=True, slots=True)
class AnswerDraft:
    """An answer that a model is writing in this process."""

    peek: Peek
    shown: Mapping[str, str]
    """Maps each placeholder as numbered in the model's prompt to the one that the run stores for the same value."""
    scope: RunScope

    def text(self, lead_in: float) -> str:
        """Return what the model has written so far. It is not masked yet, so only the run's requester may read it.

        `lead_in` is how many characters to hold back at first, in case the text only introduces a tool call.
        """
        text = without_open_placeholder(self.peek(lead_in))
        return adopt_placeholders(text, self.shown) if "[" in text else text


class Drafts:
    """The partial answers that models are still streaming, by run."""

    def __init__(self) -> None:
        self._by_run: dict[str, AnswerDraft] = {}
        self.elsewhere: Callable[[str], ReadableDraft | None] | None = None
        """A callback that finds a run's partial answer in another process of the cluster."""

    def of(self, run_id: str) -> ReadableDraft | None:
        return self.here(run_id) or (self.elsewhere(run_id) if self.elsewhere else None)

    def here(self, run_id: str) -> AnswerDraft | None:
        return self._by_run.get(run_id)

    @contextmanager
    def offering(self, run_id: str, scope: RunScope, shown: Mapping[str, str]) -> Iterator[Callable[[Peek], None]]:
        def offer(peek: Peek) -> None:
            self._by_run[run_id] = AnswerDraft(peek, shown, scope)

        try:
            yield offer
        finally:
            self._by_run.pop(run_id, None)


def survives_masking(run: Run, values: Values) -> bool:
    """Tell whether a run's answer may be streamed to the requester, because masking will cut nothing from it.

    Masking cuts out the kinds of data that an agent blocks, and can find them only in the complete text.
    """
    return "block" not in run.created.masking.values() and len(values) < MAX_VALUES // 2
