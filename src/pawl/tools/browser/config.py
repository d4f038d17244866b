"""The `browser` section of a tool's file, and the five tools that it defines."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from pawl.domain.values import JsonObject
from pawl.tools.http.config import check_host
from pawl.workspace.authentication import Networks
from pawl.workspace.fields import Count, Duration, FieldError, OneOrMany, Strings
from pawl.workspace.tool_kind import ToolKind, member_keys

ELEMENT_ARGUMENTS = {
    "page": "The address of the page.",
    "role": "What kind of element it is.",
    "label": "What the element says, or is called.",
    "target": "Where the link or the element's form leads, if anywhere.",
    "view": "A fingerprint of the page as it was shown.",
}
"""The arguments that Pawl adds to describe an action's element, so policy and approvers see more than its number."""

_ELEMENT = {"type": "integer", "minimum": 1, "description": "Its number in the latest outline."}
_ONE_AT_A_TIME = "Returns the page afterwards. Wait for that before the next action."


def _action(effect: str, description: str, **properties: JsonObject) -> JsonObject:
    grounds = {name: {"type": "string", "description": meaning} for name, meaning in ELEMENT_ARGUMENTS.items()}
    described = f"{description} {_ONE_AT_A_TIME}"
    return member_keys(effect, described, "element", *properties, element=_ELEMENT, **properties, **grounds)


class Browser(ToolKind):
    """Gives each run a page in Chromium, as the tools `open`, `read`, `click`, `type` and `select`."""

    key = "browser"
    backend = "pawl.tools.browser.backend:BrowserBackend"
    seconds = 30.0
    is_cacheable = False
    is_toolset = True
    has_similar_members = True
    supplied_arguments = tuple(ELEMENT_ARGUMENTS)
    fails_per_user = True

    hosts: Annotated[tuple[Annotated[str, AfterValidator(check_host)], ...], OneOrMany]
    """Every host that a page may reach, as `host` (ports 80 and 443) or `host:port`. There are no wildcards."""
    networks: Networks = ()
    """The networks to which those names must resolve. By default, any but loopback, link-local and the like."""
    ticking: Strings = ()
    """CSS selectors for text, such as a clock's, that may change without the page counting as changed."""
    idle: Duration = 3600.0
    """How long an unused page stays open. Make it as long as an approval of its actions may take."""
    max_pages: Annotated[Count, Field(le=1000)] = 20
    """The most pages that are open at once, over all tenants. A further one closes the page that
    has been idle longest."""
    chromium: str | None = None
    """The browser program. By default, the first of chromium, chromium-browser and google-chrome on
    the PATH."""

    @model_validator(mode="after")
    def _reaches_something(self) -> Self:
        if not self.hosts:
            raise FieldError("with no hosts, no page could be opened. List them, like shop.example.com.", "hosts")
        return self

    @property
    def members(self) -> dict[str, JsonObject]:
        return {
            "open": member_keys(
                "send",
                f"Open a web address on {', '.join(self.hosts)}. Returns an outline of the page, in which links, "
                "buttons and fields are numbered elements.",
                "url",
                url={"type": "string", "maxLength": 4000, "description": "Beginning with http:// or https://."},
            ),
            "read": member_keys(
                "read",
                "Look again at the page that is open, or at another part of a long one.",
                part={"type": "integer", "minimum": 1, "description": "By default the first."},
                element={"type": "integer", "minimum": 1, "description": "Scroll to this one, if it is out of sight."},
            ),
            "click": _action("write", "Click a link, button or checkbox."),
            "type": _action("send", "Replace the text in a field.", text={"type": "string", "maxLength": 10_000}),
            # The option is only compared with the page's own, so a masked one can be chosen without disclosing it.
            "select": _action("write", "Choose from a drop-down list's options.", option={"type": "string"})
            | {"reveal": ["option"]},
        }
