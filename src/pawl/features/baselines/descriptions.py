"""Putting an agent's measures, such as steps per run, and the alerts about them into English sentences."""

from pawl.features.baselines.config import MeasureKind
from pawl.features.baselines.events import AlertFinding, Move, Revision
from pawl.features.baselines.measures import SIZES

_NAMES: dict[MeasureKind, str] = {
    "steps": "steps per task",
    "seconds": "duration per task",
    "tokens": "tokens per task",
    "cost": "cost per task",
    "success": "success rate",
    "denials": "runs with a denied call",
    "rejections": "runs with a rejected call",
    "mix": "share of calls to {tool}",
    "errors": "error rate of {tool}",
}
_SPELT_OUT = 4


def name(family: MeasureKind, tool: str | None) -> str:
    return _NAMES[family].format(tool=tool)


def figure(family: MeasureKind, value: float | None, currency: str = "") -> str:
    if value is None:
        return "–"
    if family not in SIZES:
        return f"{value:.0%}"
    number = f"{value:,.0f}" if value >= 100 else f"{float(f'{value:.3g}'):.9f}".rstrip("0").rstrip(".")
    unit = {"seconds": "s", "cost": currency}.get(family, "")
    return f"{number} {unit}".strip()


def size(family: MeasureKind, value: float, currency: str = "") -> str:
    """Format an amount measured in a run with its unit, such as "12 steps"."""
    return figure(family, value, currency) + (f" {family}" if family in ("steps", "tokens") else "")


def summary(finding: AlertFinding, currency: str) -> str:
    moves = finding.moves
    if finding.kind == "outlier":
        sizes = (f"{size(m.measure, m.after, currency)}, usually {figure(m.measure, m.before)}" for m in moves)
        return f"One run took {'; '.join(sizes)}."
    text = "; ".join(moved(move, currency) for move in moves[:_SPELT_OUT])
    text += f"; and {len(moves) - _SPELT_OUT} more moved" if len(moves) > _SPELT_OUT else ""
    return f"Over several versions, {text}." if finding.kind == "drift" else f"{text[0].upper()}{text[1:]}."


def revised(revision: Revision) -> str:
    parts = f" ({', '.join(revision.parts)})" if revision.parts else ""
    subject = f"{revision.what} {revision.name}".strip()
    return f"The {subject} changed from {revision.before} to {revision.after}{parts}."


def moved(move: Move, currency: str) -> str:
    before, after = (figure(move.measure, value, currency) for value in (move.before, move.after))
    way = "is" if move.before is None else f"{'rose' if move.rose else 'fell'} from {before} to"
    return f"{name(move.measure, move.tool)} {way} {after}"
