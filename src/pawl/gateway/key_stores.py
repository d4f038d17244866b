"""Locates the audit log's signing key and the key that encrypts masked values, from `keys` in pawl.yaml.

This joins `audit.key_store` with `net.transit`, which may not import each other, for the vault's key file.
"""

from functools import cached_property
from pathlib import Path

from pawl.audit.key_store import KeyStore, Transit
from pawl.workspace.loader import load_settings
from pawl.workspace.sections.keys import KeyLocation, KeyStores


class Stores:
    """Where the audit signing key and the key for masked values are stored. Invalid settings raise on first use."""

    def __init__(self, folder: Path, root: Path | None) -> None:
        """Remember the default key folder, and the workspace whose settings may put the keys elsewhere, if any."""
        self._folder, self._root = folder, root

    @property
    def signing(self) -> KeyStore:
        return self._both[0]

    @property
    def vault(self) -> KeyStore:
        return self._both[1]

    @cached_property
    def _both(self) -> tuple[KeyStore, KeyStore]:
        root = self._root or self._folder
        settings = load_settings(root).keys if self._root else KeyStores()
        transit: Transit | None = None
        if settings.transit:
            from pawl.net.transit import TransitClient

            transit = TransitClient(settings.transit, root)

        def store(name: str, place: KeyLocation) -> KeyStore:
            return KeyStore(self._folder / name, root / place.file if place.file else None, place.transit, transit)

        return store("signing.json", settings.signing), store("vault.json", settings.vault)
