"""What long-term memory keeps."""

from typing import Literal, TypeAlias, get_args

Kind: TypeAlias = Literal["fact", "preference", "commitment", "lesson", "task"]
KINDS: tuple[Kind, ...] = get_args(Kind)

Sharing: TypeAlias = Literal["proposed", "approved", "rejected"]
"""Of a lesson. Only an approved one reaches anyone but its author."""
