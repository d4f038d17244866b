"""Commands for the keys that sign tokens for internal APIs."""

from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import HERE, AsJson, Folder, Key, acting

if TYPE_CHECKING:
    from pawl.operations.issuer import IssuerKeys

app = typer.Typer(name="issuer", help="See and replace the keys that sign tokens for your APIs.", no_args_is_help=True)


@app.command()
def keys(workspace: Folder = HERE, key: Key = None, as_json: AsJson = False) -> None:
    """Show which key signs, and which others are published."""
    from pawl.operations.issuer import list_keys

    with acting(workspace, key, None) as (system, user):
        _show(list_keys(system, user), as_json)


@app.command()
def jwks(workspace: Folder = HERE) -> None:
    """Print the public keys, as /.well-known/jwks.json serves them, for an API that cannot reach Pawl."""
    from pawl.cli import output
    from pawl.operations.issuer import key_set

    with acting(workspace, None, None) as (system, _):
        output.emit(key_set(system))


@app.command()
def rotate(
    revoke: Annotated[bool, typer.Option("--revoke", help="It may be stolen: stop publishing it at once.")] = False,
    workspace: Folder = HERE,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Sign with the next key. The old one is destroyed, and its public half stays published for a while."""
    from pawl.operations.issuer import rotate_key

    with acting(workspace, key, None) as (system, user):
        _show(rotate_key(system, user, revoke=revoke), as_json)


def _show(listed: "IssuerKeys", as_json: bool) -> None:
    from pawl.cli import output

    if as_json:
        return output.emit(listed)
    rows = [(each.id, each.algorithm, each.state, each.published_until) for each in listed.keys]
    nothing = "Pawl signs no tokens yet. Add issuer: {url: https://pawl.example.com} to pawl.yaml."
    return output.table(("key", "algorithm", "state", "published until"), rows, empty=nothing)
