"""Deciding which names and addresses are restricted because the workspace's own settings mask them.

A value keeps the decision that was made when its conversation first met it.
"""

from pawl.domain.findings import BUILT_IN_KINDS, DERIVED, NAME_AND_ADDRESS
from pawl.domain.placeholders import Value
from pawl.gateway.masking.known_values import KnownValueIndex
from pawl.gateway.masking.vault import Identity

_NEVER_PART_OF_A_NAME = {*BUILT_IN_KINDS, DERIVED}.difference(NAME_AND_ADDRESS)


class Restrictions:
    def __init__(self) -> None:
        self._is_unrestricted: dict[Identity, bool] = {}
        self._restricted = KnownValueIndex()
        self._unlearnt: list[tuple[str, Value]] = []
        """Restricted values that `_restricted` needs only once a new name or address comes."""

    def learn(self, kind: str, value: Value) -> None:
        """Note a value that has already been decided."""
        if kind not in _NEVER_PART_OF_A_NAME and (kind, value.normal) not in self._is_unrestricted:
            self._is_unrestricted[kind, value.normal] = value.unrestricted
            if not value.unrestricted:
                self._unlearnt.append((kind, value))

    def decide(self, kind: str, typed: str | int | float, normal: str, *, restricted: bool = False) -> Value:
        """Make a value. A new name or address is unrestricted unless it is marked, or contains a restricted value."""
        unrestricted = self._is_unrestricted.get((kind, normal))
        if unrestricted is None:
            unrestricted = kind in NAME_AND_ADDRESS and not (restricted or self._holds_restricted(str(typed)))
        self.learn(kind, value := Value(typed, normal, unrestricted))
        return value

    def _holds_restricted(self, text: str) -> bool:
        while self._unlearnt:
            kind, value = self._unlearnt.pop()
            self._restricted.meet(kind, str(value.typed), value.normal)
        return any(self._is_unrestricted.get(found[2:]) is False for found in self._restricted.find(text))
