"""Secrets that show what they are: tokens with a known prefix, private keys, headers and passwords in URLs."""

import base64
import re
from collections.abc import Iterator
from functools import cache

from ahocorasick_rs import AhoCorasick

from pawl.domain.findings import Finding
from pawl.gateway.masking.detection.passwords import is_placeholder, looks_random

_URL_SAFE = "[A-Za-z0-9_-]"
# What follows each prefix. Nothing may be required after a run without a limit, or the search would be quadratic.
_TOKENS = {
    "pawl_": "[0-9a-f]{64,}",
    "whsec_": "[A-Za-z0-9+/]{20,}={0,2}",
    "sk-": rf"(?={_URL_SAFE}{{0,40}}[A-Za-z0-9]{{16}})(?={_URL_SAFE}{{0,60}}[0-9A-Z]){_URL_SAFE}{{20,}}",
    "sk_live_ sk_test_ rk_live_ rk_test_": "[A-Za-z0-9]{16,}",
    "ghp_ gho_ ghu_ ghs_ ghr_ hf_ npm_ gsk_ shpat_ dop_v1_": "[A-Za-z0-9]{30,}",
    "github_pat_ glpat- pypi-AgE GOCSPX- AIza hvs.": f"{_URL_SAFE}{{20,}}",
    "xoxa- xoxb- xoxp- xoxr- xoxs- xapp-": "[0-9][A-Za-z0-9-]{10,}",
    "AKIA ASIA": "[A-Z0-9]{16}(?![A-Za-z0-9])",
    "LTAI AKID": "[A-Za-z0-9]{12,32}(?![A-Za-z0-9])",
    "ya29.": rf"[A-Za-z0-9_.-]{{20,}}{_URL_SAFE}",
    "SG.": rf"{_URL_SAFE}{{16,32}}\.{_URL_SAFE}{{30,}}",
    "eyJ": rf"(?<![_-]eyJ){_URL_SAFE}{{8,}}+\.{_URL_SAFE}*+\.{_URL_SAFE}*+(?:(?:\.{_URL_SAFE}{{16,}}+){{2}})?",
}
_KEY_BLOCK = r"[A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----"
_PRIVATE_KEY = (
    rf"(-----BEGIN {_KEY_BLOCK}(?:(?:[^-]++|-(?!----))*+-----END {_KEY_BLOCK}"
    r"|(?:\s*+(?:[A-Za-z0-9+/=]{16,}+|(?:Proc-Type|DEK-Info): \S++))++(?:\n[A-Za-z0-9+/=]++(?!.))?))"  # cut short
)
_BEARER = r"(?<![A-Za-z0-9]).{6}[ \xa0]{1,4}([A-Za-z0-9._~+/-]{7,}[A-Za-z0-9_~+/-]=*)"
_BASIC = r"(?<![A-Za-z0-9]).{5}[ \xa0]{1,4}([A-Za-z0-9+/]{4,}={0,2})"
_URL_PASSWORD = r"""://[^\s/:"<>]{0,128}+:(?![0-9]{1,5}[/?#,;])([^\s/"<>，。；]{1,256})@(?=[\w\[])"""
_CHAT_WEBHOOK = r"(?:hooks\.slack\.com/services/|/open-apis/bot/v2/hook/|/webhook/send\?key=)([A-Za-z0-9/-]{20,})"

_PATTERNS = {
    **{
        prefix: f"(?<![A-Za-z0-9])({re.escape(prefix)}{rest})"
        for prefixes, rest in _TOKENS.items()
        for prefix in prefixes.split()
    },
    "-----BEGIN ": _PRIVATE_KEY,
    "://": _URL_PASSWORD,
    **dict.fromkeys(("Bearer", "bearer", "BEARER"), _BEARER),
    **dict.fromkeys(("Basic", "basic", "BASIC"), _BASIC),
    **dict.fromkeys(("hooks.slack.com/", "/open-apis/bot/", "/webhook/send?"), _CHAT_WEBHOOK),
}
OPENINGS = list(_PATTERNS)
_SEARCH = AhoCorasick(OPENINGS)


def find_credentials(text: str) -> Iterator[Finding]:
    floor = 0
    for index, start, _ in _SEARCH.find_matches_as_indexes(text, overlapping=True):
        if start < floor or not (match := _pattern(index).match(text, start)):
            continue
        value = match[1]
        if match.re.pattern == _BEARER:
            found = looks_random(value) or "authorization" in text[max(0, start - 20) : start].lower()
        else:
            found = match.re.pattern != _BASIC or _is_user_and_password(value)
        if found and not is_placeholder(value):
            floor = match.end()
            yield Finding(*match.span(1), "secret", value)
        elif len(value) > 256:
            floor = match.end()


@cache
def _pattern(index: int) -> re.Pattern[str]:
    return re.compile(_PATTERNS[OPENINGS[index]])


def _is_user_and_password(encoded: str) -> bool:
    try:
        decoded = base64.b64decode(encoded + "==").decode()
    except ValueError:
        return False
    return ":" in decoded[1:] and decoded.isprintable()
