"""The section `knowledge` of a tool."""

from typing import Annotated

from pydantic import Field

from pawl.domain.values import JsonObject
from pawl.workspace.fields import Names
from pawl.workspace.kinds.built_in import BuiltIn

MAX_QUERY_CHARS = 1000
MAX_RESULTS = 20


class Search(BuiltIn):
    """A search of company knowledge."""

    seconds = 30.0

    collections: Names = ()
    """Where it looks. By default, in all."""
    passages: Annotated[int, Field(ge=1, le=MAX_RESULTS)] = 4
    """How many it returns at most."""

    @property
    def usage(self) -> str:
        return "Returns the most relevant passages, each with its source. Answer only from them, and name the source."

    @property
    def parameters(self) -> JsonObject:
        query = {"type": "string", "minLength": 1, "maxLength": MAX_QUERY_CHARS}
        return {"properties": {"query": query | {"description": "A question, or key words."}}, "required": ["query"]}
