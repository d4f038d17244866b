"""The starter workspaces. The default is a sales agent with its tools, policy and a made-up database."""

import json
import random
import shutil
import sqlite3
import textwrap
from contextlib import closing
from datetime import date
from pathlib import Path

from pawl.domain.errors import Conflict, InvalidRequest, PawlError, suggest
from pawl.workspace.loader import SETTINGS_FILE
from pawl.workspace.settings import Model

_STARTERS = Path(__file__).parent / "starters"
_STARTER = _STARTERS / "sales"
_MORE_SETTINGS = "settings.yaml"
"""The name of the file in an example workspace whose text is appended to the new pawl.yaml.

If it has a `roles` section, that must come first.
"""
_REGIONS = ("north", "south", "east", "west")
_DEMO_MONTHS = {("north", "2026-11"): (500, 36), ("south", "2026-11"): (420, 13)}
"""The numbers of orders and returns in the demo database's two months: one above a 5% return rate, one below."""

_SETTINGS = """\
# yaml-language-server: $schema=.pawl/schemas/pawl.json
version: 1
timezone: UTC
models:
  # {note}
  default:
{model}
  # To use vLLM instead:
  # default: {{base_url: "http://127.0.0.1:8000/v1", model: Qwen/Qwen3-8B}}
roles:
  # Users see customers' contact details in the runs that they may read. Card numbers and the like stay hidden.
  user: {{reveals: [name, address, email, phone]}}
"""


def starter_folder(example: str) -> Path:
    """Return the folder of the example workspace that has this name."""
    known = {path.name: path for path in _STARTERS.iterdir() if (path / "agents").is_dir()}
    if example.lower() not in known:
        message = f"There is no example {example[:80]!r}. {suggest(example, known)}"
        raise InvalidRequest(message, code="example_not_found")
    return known[example.lower()]


def write_starter(root: Path, model: Model, note: str, today: date, starter: Path = _STARTER) -> None:
    """Copy an example workspace into `root`, with a pawl.yaml for this model. It overwrites no file."""
    files = _files(starter)
    more = (starter / _MORE_SETTINGS).read_text(encoding="utf-8") if (starter / _MORE_SETTINGS).exists() else ""
    for name in (Path(SETTINGS_FILE), Path("sales.db"), *files):
        if (root / name).exists():
            message = f"{root / name} already exists. Choose an empty folder with --workspace."
            raise Conflict(message, code="file_exists")
    fields = model.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    lines = "\n".join(f"    {key}: {json.dumps(value)}" for key, value in fields.items())
    note = "\n  # ".join(textwrap.wrap(note, 100))
    try:
        for name in files:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(starter / name, root / name)
        if any(b"sales.db" in (starter / name).read_bytes() for name in files if name.parts[0] == "tools"):
            _write_sales(root / "sales.db", today)
        with (root / ".gitignore").open("a") as ignored:
            ignored.write("\n.pawl/\noutbox/\n")
        settings = _SETTINGS.format(note=note, model=lines) + more.removeprefix("roles:\n")
        (root / SETTINGS_FILE).write_text(settings, encoding="utf-8")
    except OSError as error:
        message = f"{error.filename} cannot be written: {error.strerror}. Choose another folder."
        raise PawlError(message, code="file_unwritable") from None


def has_starter_tools(root: Path) -> bool:
    """Tell whether a workspace's tools are still the harmless ones of the default example."""
    tools = [name for name in _files(_STARTER) if name.parts[0] == "tools"]
    return all(
        (root / name).is_file() and (root / name).read_bytes() == (_STARTER / name).read_bytes() for name in tools
    )


def _files(starter: Path) -> list[Path]:
    files = (path.relative_to(starter) for path in sorted(starter.rglob("*")) if path.is_file())
    return [name for name in files if "__pycache__" not in name.parts and name != Path(_MORE_SETTINGS)]


def _write_sales(path: Path, today: date) -> None:
    """Write a SQLite database of made-up orders from 2026 to the present, so that "last month" always has some."""
    last = max((today.year, today.month), (2026, 11))
    months = [
        f"{year}-{month:02}" for year in range(2026, last[0] + 1) for month in range(1, 13) if (year, month) <= last
    ]
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, region, placed_on, amount, returned)")
        for month in months:
            for region in _REGIONS:
                dice = random.Random(region + month)
                orders, returns = _DEMO_MONTHS.get((region, month)) or (dice.randint(300, 500), dice.randint(6, 30))
                rows = [
                    (region, f"{month}-{dice.randint(1, 28):02}", dice.randint(20, 240), n < returns)
                    for n in range(orders)
                ]
                database.executemany("INSERT INTO orders VALUES (NULL, ?, ?, ?, ?)", sorted(rows))
