"""Pawl as `pawl serve` runs it, less the API. Each call is masked, judged by its provenance, chained and sealed."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from unittest.mock import patch

from benchmarks.steps import contest
from pawl.cli.logs import configure_logs
from pawl.console.reports import as_file
from pawl.domain.models import Prompt, Proposal, Turn
from pawl.model_runtime.runtime import ModelRuntime
from pawl.monitoring.serving import monitoring
from pawl.operations import keys, runs, sealing
from pawl.operations.serving import serving
from pawl.system import System

FILES = {
    "pawl.yaml": {
        "models": {"default": {"base_url": "http://127.0.0.1:9/v1", "model": "scripted", "calling": "native"}}
    },
    "agents/notifier.yaml": {
        "name": "notifier",
        "instructions": contest.INSTRUCTIONS,
        "tools": ["notify"],
        "limits": {"max_steps": 200},
    },
    "tools/notify.yaml": {
        "name": "notify",
        "effect": "send",
        "python": f"{contest.__name__}:notify_async",
        "reveal": ["to"],
    },
    "policies/notices.yaml": {
        "rules": [
            {"id": "named", "tools": ["notify"], "when": "trusted(args.to)", "decision": "allow"},
            {"id": "flood", "tools": ["notify"], "when": "args.number > 1000", "decision": "deny"},
        ]
    },
}


def write(root: Path, files: dict[str, object]) -> Path:
    for name, content in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(json.dumps(content))
    return root


async def scripted(_runtime: ModelRuntime, _name: str, prompt: Prompt, *_: object) -> Turn:
    assert "@" not in prompt.messages[0].text, "the model was shown the address"
    arguments = contest.script(prompt.messages[0].text, len(prompt.messages) - 1)
    said = {"calls": (Proposal(tool="notify", arguments=arguments),)} if arguments else {"answer": contest.ANSWER}
    return Turn(**said, served_by="scripted", input_tokens=200, output_tokens=20)


@asynccontextmanager
async def enter(folder: Path) -> AsyncIterator[contest.Contestant]:
    loop, ended = asyncio.get_running_loop(), dict[str, asyncio.Event]()

    def listener(commit) -> None:
        if commit.wake_at is None:
            loop.call_soon_threadsafe(ended.setdefault(commit.stream, asyncio.Event()).set)

    async def run(steps: int) -> int:
        started = await asyncio.to_thread(runs.start_run, system, user, "notifier", contest.task(steps))
        await ended.setdefault(started.id, asyncio.Event()).wait()
        del ended[started.id]
        done = await asyncio.to_thread(runs.read_run, system, user, started.id)
        assert done.ending.output == contest.ANSWER, done.ending
        return sum(call.verdict == "ok" for call in done.calls.values())

    with System(write(folder, FILES)) as system, patch.object(ModelRuntime, "complete", scripted):
        configure_logs("WARNING", system.gateway.scanner.redact)
        user = system.gateway.authenticate(keys.create_key(system, keys.local_user(system), "ann", ["user"]).key)
        with system.journal.listening(listener):
            async with serving(system), monitoring(system, as_file):
                yield contest.Contestant(run, system.state / "pawl.db", lambda: asyncio.to_thread(sealing.seal, system))


if __name__ == "__main__":
    contest.compete(enter)
