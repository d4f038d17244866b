"""The dependencies and request body classes that the API's routes share."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from fastapi import Depends, Query, Request
from fastapi.security import HTTPAuthorizationCredentials
from pydantic import BaseModel, ConfigDict, ModelWrapValidatorHandler, ValidationError, model_validator

from pawl.api.auth import admit, bearer, secret_of
from pawl.domain.users import User
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.callers import act_for
from pawl.gateway.inputs import MAX_PAGE
from pawl.runtime.system import System

MAX_ITEMS = 5000
_MAX_FAULTS = 100


class Bounded(BaseModel):
    """A request body whose overlong lists and maps are refused unread: each invalid item costs a kilobyte to report."""

    @model_validator(mode="wrap")
    @classmethod
    def _within_limits(cls, body: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(body, dict):
            _check_length("it", body)
            for name, field in cls.model_fields.items():
                if field.annotation is not Any:  # what is not validated costs nothing
                    _check_length(f"'{name}'", body.get(name))
        try:
            return validate(body)
        except ValidationError as error:
            if error.error_count() <= _MAX_FAULTS:
                raise
            raise ValueError(f"{error.error_count():,} of its values are unknown or of the wrong type") from None


def _check_length(label: str, value: object) -> None:
    if isinstance(value, list | dict) and len(value) > MAX_ITEMS:
        raise ValueError(f"{label} has {len(value):,} items, and the limit is {MAX_ITEMS:,}")


class Body(Bounded):
    """A request body that rejects unknown fields, so that a misspelt `tools` cannot start a run with every tool."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


async def _system(request: Request) -> System:
    system: System = request.app.state.system
    return system


async def _gateway(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.system.gateway
    return gateway


async def _secret(credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(bearer)]) -> str:
    return secret_of(credentials)


SystemDep = Annotated[System, Depends(_system)]
GatewayDep = Annotated[Gateway, Depends(_gateway)]
Secret = Annotated[str, Depends(_secret)]


async def _caller(request: Request, _: Secret) -> User:
    """Return the authenticated user. The unused parameter makes OpenAPI mark the route as needing a key."""
    return await admit(request)


async def _recheck(request: Request, system: SystemDep, secret: Secret) -> Callable[[], User]:
    caller = await admit(request)

    def identify() -> User:
        holder = system.gateway.authenticate(secret)
        return act_for(system.gateway, holder, caller.id) if caller.via else holder

    return identify


Caller = Annotated[User, Depends(_caller)]
Recheck = Annotated[Callable[[], User], Depends(_recheck)]
"""A blocking function that authenticates the caller again, for a response that streams for a long time."""
Cursor = Annotated[str | None, Query(description="The `next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE, description="The most items to return.")]
