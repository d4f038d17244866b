"""What the kinds of tool that Pawl describes itself have in common."""

from abc import abstractmethod
from typing import ClassVar

from pawl.domain.values import JsonObject
from pawl.workspace.fields import Definition


class BuiltIn(Definition):
    """The section of a tool that changes nothing, and whose parameters are not the file's to choose."""

    seconds: ClassVar[float]
    """The default timeout."""

    @property
    @abstractmethod
    def usage(self) -> str:
        """How to call it. The model reads this after the tool's own description."""

    @property
    @abstractmethod
    def parameters(self) -> JsonObject: ...
