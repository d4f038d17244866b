"""Small policies to start from, each with its test cases."""

from importlib import resources
from pathlib import Path

from pawl.domain.errors import Conflict, NotFound, suggest
from pawl.workspace.loader import load_settings

PACKS = ("read-only", "four-eyes-payments", "outbound-messages", "business-hours")


def add_pack(root: Path, name: str) -> list[Path]:
    """Copy it into policies/, where it is the workspace's own to change."""
    load_settings(root)
    if name not in PACKS:
        raise NotFound(f"There is no pack {name[:80]!r}. {suggest(name, PACKS)}", code="pack_not_found")
    paths = [root / "policies" / f"{name}{suffix}" for suffix in (".yaml", ".test.yaml")]
    for path in paths:
        if path.exists():
            raise Conflict(f"{path} already exists. Rename or remove it to add the pack afresh.", code="file_exists")
    (root / "policies").mkdir(exist_ok=True)
    for path in paths:
        path.write_bytes((resources.files("pawl.workspace") / "packs" / path.name).read_bytes())
    return paths
