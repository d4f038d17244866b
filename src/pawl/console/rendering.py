"""The Jinja environment: where templates are found, and the globals and filters that they can use."""

import hashlib
from collections.abc import Mapping
from datetime import datetime
from functools import cache, partial
from importlib import resources
from zoneinfo import ZoneInfo

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pawl import registry
from pawl.console import parts
from pawl.console.language import N_, TAGS, Language, gettext, translate, translate_count
from pawl.console.text import hides_characters, safe_text, unambiguous
from pawl.domain.values import to_json

ROOT = "/console"

_SHARED_LABELS: parts.Labels = {
    "classification": {
        "public": (N_("Public"), "plain"),
        "internal": (N_("Internal"), "plain"),
        "confidential": (N_("Confidential"), "warn"),
        "restricted": (N_("Restricted"), "bad"),
    },
}


@cache
def environment(language: Language, timezone: str) -> Environment:
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in parts.packages_with("templates")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals |= {
        "_": partial(translate, language),
        "_n": partial(translate_count, language),
        "language": language,
        "language_tag": TAGS[language],
        "timezone": timezone,
        "asset": _asset_url,
        "console_parts": parts.declared,
        "menu_icon": _menu_icon,
    }
    templates.filters |= {
        "text": safe_text,
        "word": partial(_word, language),
        "badge": partial(_badge, language),
        "moment": partial(_moment, ZoneInfo(timezone)),
        "duration": partial(_duration, language),
        "unambiguous": unambiguous,
        "compact": to_json,
        "translated": partial(gettext, language),
        "number": "{:,}".format,
    }
    templates.tests["hiding"] = hides_characters
    return templates


@cache
def _asset_url(name: str) -> str:
    """Return a static file's URL with a hash of its content, so that no browser uses a stale copy after an upgrade."""
    candidates = [resources.files(package) / "static" / name for package in parts.packages_with("static")]
    [content] = [file.read_bytes() for file in candidates if file.is_file()]
    return f"{ROOT}/static/{name}?v={hashlib.sha256(content).hexdigest()[:10]}"


@cache
def _labels(enumeration: str) -> Mapping[str, tuple[str, parts.Tone]]:
    """Return the display text and colour of each value of an enum, importing as few features as possible, for speed."""
    if enumeration in _SHARED_LABELS:
        return _SHARED_LABELS[enumeration]
    for feature in registry.iter_parts("console"):
        labels: parts.Labels = feature.labels
        if enumeration in labels:
            return labels[enumeration]
    raise KeyError(enumeration)


@cache
def _menu_icon(name: str) -> str:
    entries = (entry for feature in registry.iter_parts("console") for entry in feature.menu)
    icon: str = next(entry.icon for entry in entries if entry.name == name)
    return icon


def _word(language: Language, value: str, enumeration: str) -> Markup:
    label, _ = _labels(enumeration)[value]
    return translate(language, label)


def _badge(language: Language, value: str, enumeration: str) -> Markup:
    label, tone = _labels(enumeration)[value]
    return Markup('<span class="badge {}">{}</span>').format(tone, translate(language, label))


def _moment(zone: ZoneInfo, moment: datetime, relative: bool = False, form: str = "%Y-%m-%d %H:%M:%S") -> Markup:
    """Render a time as HTML in the workspace's zone. With `relative`, the browser shows it like "in 4 hours"."""
    local = moment.astimezone(zone)
    return Markup('<time datetime="{}" title="{}"{}>{}</time>').format(
        local.isoformat(timespec="seconds"),
        f"{local:%Y-%m-%d %H:%M:%S %Z}",
        Markup(" data-relative") if relative else "",
        local.strftime(form),
    )


def _duration(language: Language, seconds: float) -> Markup:
    for unit, size in ((N_("{n} d"), 86400), (N_("{n} h"), 3600), (N_("{n} min"), 60), (N_("{n} s"), 1)):
        if seconds >= size:
            return translate(language, unit, n=f"{round(seconds / size, 1):g}")
    return translate(language, N_("{n} ms"), n=round(seconds * 1000))
