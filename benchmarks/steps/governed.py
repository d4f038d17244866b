"""Pawl without its API. Each call is masked, judged by its provenance, committed, chained and sealed.

With the argument `watched`, baselines and metrics follow the journal too, as they do in `pawl serve`.
"""

import asyncio
import json
import sys
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from unittest.mock import patch

from benchmarks.steps import contest
from pawl.audit.journal import Commit, read_entries
from pawl.cli.logs import configure_logs
from pawl.domain.events import RunEnded
from pawl.domain.models import Prompt, ProposedCall, Turn
from pawl.features.access import service as access
from pawl.features.audit import sealing
from pawl.features.runs import service as runs
from pawl.gateway.identity.callers import local_user
from pawl.model_runtime.runtime import ModelRuntime
from pawl.runtime.serving import serving
from pawl.runtime.system import System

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
    said = {"calls": (ProposedCall(tool="notify", arguments=arguments),)} if arguments else {"answer": contest.ANSWER}
    return Turn(**said, served_by="scripted", input_tokens=200, output_tokens=20)


@asynccontextmanager
async def enter(folder: Path) -> AsyncIterator[contest.Contestant]:
    loop, endings = asyncio.get_running_loop(), defaultdict(asyncio.Queue)

    def listener(commit: Commit) -> None:
        if commit.wake_at is None:
            loop.call_soon_threadsafe(lambda: endings[commit.stream].put_nowait(commit.seq))

    async def run(steps: int) -> str:
        run_id = (await asyncio.to_thread(runs.start_run, system, user, "notifier", contest.task(steps))).id
        seq = await endings[run_id].get()
        del endings[run_id]
        with system.database.read() as connection:
            events = (entry.event() for entry in read_entries(connection, run_id, seq - 2))
        return next(event.output for event in events if isinstance(event, RunEnded))

    with System(write(folder, FILES)) as system, patch.object(ModelRuntime, "complete", scripted):
        configure_logs("WARNING", system.gateway.scanner.redact)
        user = system.gateway.authenticate(
            access.create_key(system.gateway, local_user(system.gateway), "ann", ["user"]).key
        )
        with system.journal.listening(listener):
            async with serving(system, monitoring="watched" in sys.argv):
                yield contest.Contestant(run, system.state / "pawl.db", lambda: asyncio.to_thread(sealing.seal, system))


if __name__ == "__main__":
    contest.compete(enter)
