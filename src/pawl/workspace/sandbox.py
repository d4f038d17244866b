"""The section `sandbox` of a tool."""

from pawl.domain.values import JsonObject
from pawl.workspace.built_in import BuiltIn


class Sandbox(BuiltIn):
    """Python that the model writes."""

    seconds = 30.0
    inputs: tuple[str, ...] = ()

    @property
    def usage(self) -> str:
        raise NotImplementedError

    @property
    def parameters(self) -> JsonObject:
        raise NotImplementedError
