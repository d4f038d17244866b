"""The `oidc` section of pawl.yaml."""

from pawl.workspace.fields import Definition, Url


class Oidc(Definition):
    """An OpenID Connect provider whose tokens are taken in place of keys."""

    issuer: Url
