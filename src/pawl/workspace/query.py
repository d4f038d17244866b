"""The section `query` of a tool."""

from pawl.domain.values import JsonObject
from pawl.workspace.built_in import BuiltIn


class Query(BuiltIn):
    """A statement that the model writes."""

    seconds = 30.0
    url: str

    @property
    def usage(self) -> str:
        raise NotImplementedError

    @property
    def parameters(self) -> JsonObject:
        raise NotImplementedError
