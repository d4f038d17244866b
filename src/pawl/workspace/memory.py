"""The section `memory` of a tool."""

from pawl.domain.values import JsonObject
from pawl.workspace.fields import Definition


class Memory(Definition):
    """Long-term memory."""

    recall_first: bool = True
    """Recall what bears on the task before the model's first turn."""
    history: bool = True
    """Remember each task and its outcome when its run ends."""

    @property
    def members(self) -> dict[str, JsonObject]:
        raise NotImplementedError
