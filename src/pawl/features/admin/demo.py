"""`pawl demo`, which runs two tasks with a real model, a real database and the same policy checks as any run."""

import asyncio
import os
import shlex
import shutil
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from functools import partial
from pathlib import Path

from pawl.cli import output
from pawl.cli.logs import configure_logs
from pawl.domain.errors import Conflict, PawlError
from pawl.domain.views import ApprovalView, RunView
from pawl.features.access import service as access
from pawl.features.access.cli import link
from pawl.features.admin.service import init_workspace
from pawl.features.approvals import service as approvals
from pawl.features.audit.verification import verify_journal
from pawl.features.runs import control, timeline, timeline_text
from pawl.features.runs import service as runs
from pawl.features.runs.service import follow
from pawl.gateway.identity import sessions
from pawl.gateway.identity.callers import local_user
from pawl.runtime.serving import LocalRunner, serving
from pawl.runtime.system import System
from pawl.workspace.loader import SETTINGS_FILE
from pawl.workspace.starter import has_starter_tools

TASKS = (
    "Check the north region's sales for 2026-11; if the return rate is above 5%, notify the manager.",
    "Check the south region's sales for 2026-11; if the return rate is above 5%, notify the manager.",
)

_HOST = "127.0.0.1"
_ROLES = {"demo-user": ["user"], "demo-approver": ["user", "approver", "operator", "auditor"]}

_NEXT = """
To go on, from the workspace:
  {arrive}
  Your own task    pawl run sales "Check the east region's sales for 2026-10."
  Your own tools   add a file to tools/, list it in agents/sales.yaml, allow it in policies/; then pawl check
  Your own vLLM    in pawl.yaml: default: {{base_url: "http://HOST:8000/v1", model: NAME}}; then pawl doctor
  The console      pawl serve; in another terminal, pawl console prints a link that signs you in
  The HTTP API     pawl keys create me --role user; pawl serve; then open http://127.0.0.1:8080/docs"""


async def run_demo(root: Path, yes: bool, port: int) -> bool:
    """Run the demo, and return whether its runs ended and the log verifies. The model's answers are not judged."""
    configure_logs("WARNING")
    if not (root / SETTINGS_FILE).exists():
        output.say(init_workspace(root, small=True, use_name_model=False), "dim")
    elif not has_starter_tools(root):
        message = f"{root} has tools of your own, and the demo must not approve their calls. Use a new --workspace."
        raise Conflict(message, code="workspace_not_empty")
    with System(root) as system:
        configure_logs("WARNING", system.gateway.scanner.redact)
        system.kernel.outage_wait = None  # whoever is watching needs the model's error, and not half an hour's wait
        admin = local_user(system.gateway)
        made = [access.create_key(system.gateway, admin, name, roles) for name, roles in _ROLES.items()]
        demo = _Demo(system, *(key.key for key in made))
        try:
            if yes or not sys.stdin.isatty():
                await demo.unattended("--yes was given" if yes else "there is no terminal to ask at")
            else:
                await demo.attended(port)
        finally:
            for key in made:
                access.revoke_key(system.gateway, admin, key.id)
        report = verify_journal(system, admin)
    output.say(f"\n{report.summary}", "green" if report.ok else "red")
    alias = "" if shutil.which("pawl") else f"; alias pawl={shlex.quote(str(Path(sys.executable).with_name('pawl')))}"
    output.say(_NEXT.format(arrive=f"cd {shlex.quote(str(root))}{alias}"))
    return report.ok and all(view.reason not in (None, "model_error", "internal_error") for view in demo.ended)


class _Demo:
    def __init__(self, system: System, user_key: str, approver_key: str) -> None:
        self._system = system
        self._user, self._approver = map(system.gateway.authenticate, (user_key, approver_key))
        self._approver_key = approver_key
        self._asked: set[str] = set()
        self.ended: list[RunView] = []

    async def unattended(self, why: str) -> None:
        async with LocalRunner(self._system) as runner:
            await runner.take_over()
            for task in TASKS:
                await self._watch(self._start(task), partial(self._approve, why), runner.take_over)

    async def attended(self, port: int) -> None:
        """Run the demo while serving the console, until the process receives a signal."""
        from pawl.api.server import answering

        async with serving(self._system) as dispatcher:
            with _listen(port) as listener:
                async with answering(self._system, listener):
                    showing = asyncio.create_task(self._show(f"http://{_HOST}:{listener.getsockname()[1]}"))
                    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                        asyncio.get_running_loop().add_signal_handler(number, showing.cancel)
                    await asyncio.wait([showing])
                    await dispatcher.drain(0)
        if not showing.cancelled():
            showing.result()

    async def _show(self, server: str) -> None:
        with _on_enter(lambda: self._give_link(server)):
            for task in reversed(TASKS):  # so that it ends with the one that calls for a notice
                run_id = self._start(task)
                try:
                    await self._watch(run_id, partial(self._invite, server))
                except asyncio.CancelledError:
                    with suppress(Conflict):  # or its approval would be waiting in the next demo's inbox
                        await asyncio.to_thread(control.kill_run, self._system, self._user, run_id, "Demo stopped.")
                    raise
            if self._asked:
                output.say(f"\nThe console stays open at {server}/console", "bold")
            else:
                output.say("\nThe model proposed no notice that needs a person, so no approval waits.")
                output.say("The runs and the audit log are in the console:")
                self._give_link(server)
            output.say("Enter prints a new sign-in link. Ctrl-C stops the demo.", "dim")
            await asyncio.Event().wait()

    def _start(self, task: str) -> str:
        output.say()
        return runs.start_run(self._system, self._user, "sales", task, tools=["query_sales", "notify_manager"]).id

    async def _watch(
        self, run_id: str, ask: Callable[[ApprovalView], None], advance: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """Print a run's events until it ends, calling `ask` for each approval.

        `advance` executes the run's next steps when no server is running.
        """
        system, user = self._system, self._user
        async with aclosing(follow(system, lambda: user, run_id)) as feed:
            async for update in feed:
                timeline_text.show_entries(timeline.interpret(update.events))
                if update.is_idle and update.status == "waiting_approval":
                    for approval in approvals.list_approvals(system, user, status="pending", run_id=run_id).items:
                        ask(approval)
                elif advance and update.is_idle:
                    break
                elif advance:
                    await advance()
        self.ended.append(view := runs.get_run(system, user, run_id))
        output.say()
        timeline_text.show_run(view)
        notices = sorted((system.root / "outbox").glob(f"{run_id}-*"))
        for notice in notices:
            output.say(f"Delivered to {notice}", "green")
        if not notices:
            output.say("No notice was sent, whatever the model says.", "dim")

    def _approve(self, why: str, approval: ApprovalView) -> None:
        output.say(f"            Approving as a second user, {self._approver.id}, because {why}.", "yellow")
        approvals.decide(self._system, self._approver, approval.id, "approve", revision=approval.revision)

    def _invite(self, server: str, approval: ApprovalView) -> None:
        if approval.id not in self._asked:
            self._asked.add(approval.id)
            output.say(f"\nThe call to {approval.tool} is waiting for you. Decide it in the console:", "yellow")
            self._give_link(server)
            output.say("The run goes on here once you have. Enter prints a new link. Ctrl-C stops the demo.\n", "dim")

    def _give_link(self, server: str) -> None:
        output.say(f"\n  {link(server, sessions.create_link(self._system.gateway, self._approver_key))}\n", "bold")
        output.say(f"It signs you in as {self._approver.id}, once, within {sessions.LINK_MINUTES} minutes.", "dim")


def _listen(port: int) -> socket.socket:
    from pawl.api.server import listen

    try:
        return listen(_HOST, port)
    except PawlError:
        return listen(_HOST, 0)


@contextmanager
def _on_enter(act: Callable[[], None]) -> Iterator[None]:
    loop, keyboard = asyncio.get_running_loop(), sys.stdin.fileno()

    def read() -> None:
        with suppress(OSError):  # the terminal has gone
            if os.read(keyboard, 1024):
                return act()
        loop.remove_reader(keyboard)
        return None

    loop.add_reader(keyboard, read)
    try:
        yield
    finally:
        loop.remove_reader(keyboard)
