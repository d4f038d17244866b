"""Where the signing key and the vault's key live."""

from pawl.workspace.fields import Definition


class KeyStores(Definition):
    """Where the signing key and the vault's key live."""
