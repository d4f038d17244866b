"""The section `browser` of a tool."""

from pawl.domain.values import JsonObject
from pawl.workspace.fields import Definition, Strings


class Browser(Definition):
    """A browser."""

    hosts: Strings

    @property
    def members(self) -> dict[str, JsonObject]:
        """The keys of each member: its description, parameters and effect, and any other of a tool's."""
        raise NotImplementedError
