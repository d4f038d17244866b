"""The sensitive values in a remembered item, which has placeholders of its own and encrypts their values."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import structlog

from pawl.domain.placeholders import NAME_AND_ADDRESS, Value, escape, format_placeholder, parse_placeholder
from pawl.domain.values import storable, to_json
from pawl.features.memory.queries import MemoryItem, MemoryWriter
from pawl.gateway.masking.scanner import Scanned
from pawl.gateway.masking.vault import Identity
from pawl.gateway.masking.vault_keys import VaultKeys

log = structlog.get_logger()


@dataclass
class ItemValues:
    """The real values behind one remembered item's placeholders."""

    values: dict[str, Value] = field(default_factory=dict)
    suppliers: dict[str, list[str]] = field(default_factory=dict)
    """For each placeholder, the ids of the users who typed its value, and so may see it again."""

    @classmethod
    def of(cls, keys: VaultKeys, item: MemoryItem) -> Self:
        """Decrypt the values behind a remembered item's placeholders. If that fails, log it and return no values."""
        if not (item.vault_key and item.sealed):
            return cls()
        key = keys.by_id.get(item.vault_key)
        if not (content := key and key.open(item.sealed, _place(item))):
            log.error("remembered values cannot be opened", item=item.id, key=item.vault_key, key_present=bool(key))
            return cls()
        values, suppliers = json.loads(content)
        return cls({placeholder: Value(*value) for placeholder, value in values.items()}, suppliers)

    def mask(self, carried: str, supplied: Mapping[str, Collection[Identity]] | None = None) -> str:
        """Replace the values that `unmask_for_transfer` marked in a text by placeholders, and store the values here."""
        pieces, done = [], 0
        findings, restricted = (carried.findings, carried.restricted) if isinstance(carried, Scanned) else ((), ())
        for found in findings:
            start, end, kind, normal = found
            unrestricted = kind in NAME_AND_ADDRESS and found not in restricted
            placeholder = self.placeholder_for(kind, Value(carried[start:end], normal, unrestricted))
            self.suppliers[placeholder] = [
                actor for actor, theirs in (supplied or {}).items() if (kind, normal) in theirs
            ]
            pieces += [escape(carried[done:start]), placeholder]
            done = end
        masked: str = storable("".join([*pieces, escape(carried[done:])]).replace("\0", "\ufffd").strip())
        return masked

    def placeholder_for(self, kind: str, value: Value) -> str:
        """Return the placeholder of a value, adding the value if it is new."""
        of_kind = [each for each in self.values if parse_placeholder(each).kind == kind]
        known = next((each for each in of_kind if self.values[each] == value), None)
        placeholder = known or format_placeholder(kind, len(of_kind) + 1)
        self.values[placeholder] = value
        return placeholder

    def without(self, placeholders: Collection[str]) -> Self:
        left = self.values.keys() - set(placeholders)
        return type(self)({t: self.values[t] for t in left}, {t: self.suppliers.get(t, []) for t in left})

    def sealed_into(self, keys: VaultKeys, item: MemoryItem) -> MemoryItem:
        """Return a copy of an item that holds these values, encrypted under the current key."""
        if not self.values:
            return replace(item, vault_key=None, sealed=None)
        content = to_json([self.values, self.suppliers]).encode()
        return replace(item, vault_key=keys.current.id, sealed=keys.current.seal(content, _place(item)))

    def save(self, changes: MemoryWriter, keys: VaultKeys, item: MemoryItem) -> None:
        """Encrypt these values and write them to a remembered item's row, replacing those behind its placeholders."""
        item = self.sealed_into(keys, item)
        changes.update([item.id], vault_key=item.vault_key, sealed=item.sealed)


def _place(item: MemoryItem) -> str:
    """Return the associated data for encrypting an item, so that its ciphertext cannot be moved to another user."""
    return f"memory {item.tenant} {item.owner} {item.id}"
