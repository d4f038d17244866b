"""The section `knowledge` of a tool."""

from pawl.domain.values import JsonObject
from pawl.workspace.built_in import BuiltIn
from pawl.workspace.fields import Definition


class Search(BuiltIn):
    """A search of company knowledge."""

    seconds = 30.0

    @property
    def usage(self) -> str:
        raise NotImplementedError

    @property
    def parameters(self) -> JsonObject:
        raise NotImplementedError


class Knowledge(Definition):
    """The section `knowledge` of pawl.yaml."""
