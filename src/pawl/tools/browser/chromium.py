"""The Chromium process that runs share. It starts on first use, and again after it has died."""

import asyncio
import importlib
import json
import os
import shutil
import tempfile
from contextlib import AsyncExitStack, suppress
from contextvars import Context
from pathlib import Path
from typing import TYPE_CHECKING

from pawl.net.addresses import EgressPolicy
from pawl.net.proxy import Proxy
from pawl.net.transport import NetworkBackend
from pawl.tools.attempt import CannotSend
from pawl.tools.results import excerpt

if TYPE_CHECKING:
    from playwright.async_api import Browser, BrowserContext, ProxySettings, ViewportSize

VIEWPORT: "ViewportSize" = {"width": 1280, "height": 1600}
"""The window's size. It is tall, so that most pages fit in one screenshot."""

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_INHERITED = ("HOME", "TMPDIR", "LANG", "TZ")
_SECONDS_TO_ANSWER = 20
_ONE_REQUEST_A_CONNECTION = {"Connection": "close"}
"""Headers that prevent connection reuse, because Chromium resends even a POST if a reused connection breaks."""
_NO_CONNECTING_AHEAD = {"net": {"network_prediction_options": 2}}
"""Chromium preferences that turn off preconnecting, which can also resend a POST and has no command-line flag."""
_DISABLED = (
    # These would look for devices on the network, or ask Google.
    *("MediaRouter", "AutofillServerCommunication", "OptimizationHints", "NetworkTimeServiceQuerying"),
    *("AimEnabled", "PreconnectToSearch", "LensOverlay"),
    # These would open another address than the one that policy judged, or picture the page before.
    *("HttpsUpgrades", "HttpsFirstBalancedModeAutoEnable", "PaintHolding"),
    # These cost each page processes that it never uses, and nearly half of the work of opening it.
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "SpareRendererForSitePerProcess"),
    *("DestroyProfileOnBrowserClose", "AvoidUnnecessaryBeforeUnloadCheckSync"),  # Playwright relies on this
)
_SWITCHES = (
    f"--disable-features={','.join(_DISABLED)}",  # in place of Playwright's list
    # What a proxy cannot carry must not go round it: names are not resolved, and there is no UDP.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",  # the same, to older versions
    "--disable-http2",  # see _ONE_REQUEST_A_CONNECTION
    "--disable-auto-reload",  # or an error page would send its request again
    "--js-flags=--max-old-space-size=512",
)


class NoContext(Exception):
    """Chromium failed to create a browser context, so the process is replaced before the next call."""


def find_program(root: Path, named: str | None) -> str:
    """Return the path of the Chromium executable. Raises `CannotSend`."""
    candidates = (str(root / named) if "/" in named else named,) if named else _PROGRAMS
    if program := next(filter(None, map(shutil.which, candidates)), None):
        return program
    missing = f"There is no program {named}." if named else "Chromium is not on the PATH."
    raise CannotSend(f"{missing} Install Chromium, or give its path in browser.chromium.")


class Chromium:
    """One Chromium process, shared by runs. If it exits or stops answering, `dead` is true and it is replaced."""

    def __init__(self, program: str, network_backend: NetworkBackend) -> None:
        self._parts = AsyncExitStack()
        self._launch = asyncio.create_task(
            self._start(program, network_backend), context=Context()
        )  # outside any run's context
        self._silent = False

    @property
    def dead(self) -> bool:
        if not self._launch.done():
            return False
        return self._silent or self._launch.exception() is not None or not self._launch.result().is_connected()

    async def new_context(self, proxy: str) -> "BrowserContext":
        """Create a context that shares no cookies, storage or cache. Raises `CannotSend` and `NoContext`."""
        browser = await asyncio.shield(self._launch)
        try:
            async with asyncio.timeout(_SECONDS_TO_ANSWER):
                return await browser.new_context(
                    proxy=_through(proxy),
                    viewport=VIEWPORT,
                    accept_downloads=False,
                    service_workers="block",
                    extra_http_headers=_ONE_REQUEST_A_CONNECTION,
                )
        except Exception as error:
            self._silent = True
            raise NoContext("Chromium does not answer") from error

    async def close_context(self, context: "BrowserContext") -> None:
        """Close a browser context, even with a hung page. If closing hangs too, mark Chromium for replacement."""
        try:
            await asyncio.wait_for(context.close(), _SECONDS_TO_ANSWER)
        except Exception:
            self._silent = True

    async def close(self) -> None:
        await asyncio.wait([self._launch])
        with suppress(Exception):
            await self._parts.aclose()

    async def _start(self, program: str, network_backend: NetworkBackend) -> "Browser":
        try:
            api = await asyncio.to_thread(importlib.import_module, "playwright.async_api")
        except ImportError:
            raise CannotSend("A browser needs Playwright. Install it with: pip install 'pawl-os[browser]'") from None
        nowhere = Proxy(EgressPolicy(frozenset()), network_backend)  # for Chromium's own traffic
        self._parts.push_async_callback(nowhere.close)
        stubs = self._parts.enter_context(tempfile.TemporaryDirectory(prefix="pawl-browser-"))
        playwright = await self._parts.enter_async_context(api.async_playwright())  # leaving it ends Chromium
        try:
            profile = await playwright.chromium.launch_persistent_context(
                _profile(Path(stubs)),
                executable_path=program,
                args=_SWITCHES,
                proxy=_through(await nowhere.start()),
                env=_environment(Path(stubs)),
                chromium_sandbox=os.geteuid() != 0,  # it refuses to sandbox root
                handle_sigint=False,  # a signal drains the server first, and that closes the browser
                handle_sigterm=False,
                timeout=3000 * _SECONDS_TO_ANSWER,
            )
        except api.Error as error:
            if "sandboxing failed" in error.message:
                advice = "Allow user namespaces, or install chromium-sandbox."
                raise CannotSend(f"Chromium's sandbox does not work on this host. {advice}") from None
            raise CannotSend(f"Chromium did not start: {reason_for(error)}") from None
        browser: Browser = profile.browser
        return browser


def reason_for(error: Exception) -> str:
    """Extract the reason from a Playwright error, without the method's name and the log."""
    first = str(error).partition("\n")[0]
    return excerpt(first.partition(": ")[2] or first) or type(error).__name__


def _profile(within: Path) -> Path:
    """Create a Chromium profile folder. No page uses it, but each context inherits its preferences."""
    (folder := within / "profile" / "Default").mkdir(parents=True)
    (folder / "Preferences").write_text(json.dumps(_NO_CONNECTING_AHEAD))
    return folder.parent


def _environment(stubs: Path) -> dict[str, str | float | bool]:
    """Return Chromium's environment, without Pawl's secrets and with stubs for xdg-open and xdg-email.

    Chromium hands a mailto: link to those programs without asking.
    """
    for opener in ("xdg-open", "xdg-email"):
        (stubs / opener).symlink_to(shutil.which("true", path=os.defpath) or "/bin/true")
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return {**inherited, "PATH": os.pathsep.join([str(stubs), *os.get_exec_path()])}


def _through(proxy: str) -> "ProxySettings":
    return {"server": proxy, "bypass": "<-loopback>"}  # loopback and link-local addresses get no exception
