"""The data gateway, through which people's requests reach the journal."""

from pawl.audit.admin_events import AdminEvent
from pawl.audit.journal import Journal
from pawl.domain.placeholders import map_texts
from pawl.domain.users import User
from pawl.gateway.identity.access import Access
from pawl.gateway.identity.authentication import Identities
from pawl.gateway.identity.directory import UserDirectory
from pawl.gateway.masking.scanner import Scanner
from pawl.gateway.masking.vault_keys import KeyFile, VaultKeys
from pawl.gateway.quotas import Quotas
from pawl.storage.database import Transaction


class Gateway:
    """The services that identify callers, check their permissions, enforce their quotas and mask their text."""

    def __init__(
        self,
        journal: Journal,
        identities: Identities,
        access: Access,
        quotas: Quotas,
        scanner: Scanner,
        key_file: KeyFile,
        directory: UserDirectory,
    ) -> None:
        self.journal = journal
        self.database = journal.database
        self.identities = identities
        self.access = access
        self.quotas = quotas
        self.scanner = scanner
        self.key_file = key_file
        self.directory = directory

    def authenticate(self, secret: str) -> User:
        return self.identities.authenticate(secret)

    def administer(self, transaction: Transaction, user: User, event: AdminEvent) -> None:
        """Record an administrative action in the user's tenant, redacting personal data in any text they typed."""
        event = event.model_copy(update=map_texts(event.fields_to_redact(), self.scanner.redact))
        self.journal.append_admin(transaction, user.tenant, event, user.actor)

    def vault_keys(self) -> VaultKeys:
        with self.database.read() as connection:
            return self.key_file.load(connection)
