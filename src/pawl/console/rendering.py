"""The templates, with what each of them may use."""

import hashlib
from datetime import datetime
from functools import cache, partial
from importlib import resources
from zoneinfo import ZoneInfo

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pawl.console.labels import WORDS
from pawl.console.language import TAGS, Language, N, catalog, translate, translate_count
from pawl.console.text import hides_characters, inert, unambiguous
from pawl.domain.values import to_json

ROOT = "/console"


@cache
def environment(language: Language, timezone: str) -> Environment:
    templates = Environment(
        loader=PackageLoader("pawl.console"),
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
        "asset": _asset,
    }
    templates.filters |= {
        "text": inert,
        "word": partial(_word, language),
        "badge": partial(_badge, language),
        "moment": partial(_moment, ZoneInfo(timezone)),
        "duration": partial(_duration, language),
        "unambiguous": unambiguous,
        "compact": to_json,
        "translated": lambda text: catalog(language).get(text, text),
        "number": "{:,}".format,
    }
    templates.tests["hiding"] = hides_characters
    return templates


@cache
def _asset(name: str) -> str:
    """Its address changes with its content, so that an upgrade never meets a cached copy."""
    content = (resources.files("pawl.console") / "static" / name).read_bytes()
    return f"{ROOT}/static/{name}?v={hashlib.sha256(content).hexdigest()[:10]}"


def _word(language: Language, value: str, family: str) -> Markup:
    return translate(language, WORDS[family][value][0])


def _badge(language: Language, value: str, family: str) -> Markup:
    return Markup('<span class="badge {}">{}</span>').format(WORDS[family][value][1], _word(language, value, family))


def _moment(zone: ZoneInfo, moment: datetime, relative: bool = False, form: str = "%Y-%m-%d %H:%M:%S") -> Markup:
    """In the workspace's zone. The browser turns a relative one into "in 4 hours", and keeps it current."""
    local = moment.astimezone(zone)
    return Markup('<time datetime="{}" title="{}"{}>{}</time>').format(
        local.isoformat(timespec="seconds"),
        f"{local:%Y-%m-%d %H:%M:%S %Z}",
        Markup(" data-relative") if relative else "",
        local.strftime(form),
    )


def _duration(language: Language, seconds: float) -> Markup:
    for unit, size in ((N("{n} d"), 86400), (N("{n} h"), 3600), (N("{n} min"), 60), (N("{n} s"), 1)):
        if seconds >= size:
            return translate(language, unit, n=f"{round(seconds / size, 1):g}")
    return translate(language, N("{n} ms"), n=round(seconds * 1000))
