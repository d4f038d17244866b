"""Who an approval is for, as words in one column, and the SQL that looks for a person among them.

approver          every holder of the role
3f9a…:approver    those of them who have the trait with that digest
~77c1…            a route, whatever it has found
+3f9a…            someone who has voted, and may go on reading it though they would not be asked now
!3f9a…            someone whose vote on this revision stands
?                 the requester, who is to confirm
-3f9a…            a service that acts for the requester, and so is not asked
"""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from pawl.audit import tables
from pawl.domain.approvals import NAME, Approval, Trait, Voter, approver_groups, unresolved
from pawl.domain.values import digest, to_json

_AUDIENCE = tables.approvals.c.audience


def words_for(approval: Approval) -> list[str]:
    asked = [ask for need in approval.requirements for ask in approver_groups(need)]
    words = {f"{_short(ask.trait)}:{ask.role}" if ask.trait else ask.role for ask in asked}
    words |= {f"~{_short(unresolved(need.route).model_dump())}" for need in approval.requirements if need.route}
    words |= {f"+{_short((NAME, vote.by))}" for vote in approval.votes.values() if vote.covering or approval.is_routed}
    words |= {f"-{_short((NAME, service))}" for service in approval.interested[1:]}
    words |= {f"!{_short((NAME, vote.by))}" for vote in approval.votes.values() if approval.status == "pending"}
    words |= {"?" for need in approval.requirements if need.role is None}
    return list(words)


def roles_in(audience: str) -> set[str]:
    return {word.rpartition(":")[2] for word in audience.split() if word[0] not in "~+-!?"}


def asks_for(voter: Voter) -> sa.ColumnElement[bool]:
    """Most rows are told apart without a look for each pair of a trait and a role."""

    def any_role(prefix: str = "") -> sa.ColumnElement[bool]:
        return sa.or_(sa.false(), *(_holds(f" {prefix}{role} ") for role in voter.roles))

    routed = (_holds(f" {prefix}") & any_role(prefix) for prefix in (f"{_short(each)}:" for each in voter.traits))
    return any_role() | (is_routed() & sa.or_(*routed))


def is_routed() -> sa.ColumnElement[bool]:
    return _holds(" ~")


def has_vote_of(name: str) -> sa.ColumnElement[bool]:
    return _holds(f" +{_short((NAME, name))} ")


def is_decided_by(name: str) -> sa.ColumnElement[bool]:
    return _holds(f" !{_short((NAME, name))} ")


def asks_requester() -> sa.ColumnElement[bool]:
    return _holds(" ? ")


def is_through(service: str) -> sa.ColumnElement[bool]:
    return _holds(f" -{_short((NAME, service))} ")


def _holds(text: str) -> sa.ColumnElement[bool]:
    """Not LIKE, which ignores case on SQLite and would confuse two roles."""
    return _Position(_AUDIENCE, text) > 0


class _Position(FunctionElement[int]):
    inherit_cache = True
    type = sa.Integer()


@compiles(_Position)
def _position(element: _Position, compiler: SQLCompiler, **options: Any) -> str:
    function = "instr" if compiler.dialect.name == "sqlite" else "strpos"
    return f"{function}({compiler.process(element.clauses, **options)})"


def _short(value: Trait | dict[str, object]) -> str:
    return digest(to_json(value))[:32]
