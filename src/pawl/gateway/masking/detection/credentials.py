"""Detection of passwords, API keys and other secrets.

Some show what they are by their shape: a known prefix, a private key's header, a password in a URL. Others are known
only by what they are called: `password: x`, `api_key=x`, 密码是x, or the name of their field.
"""

import base64
import re
from collections.abc import Iterator
from functools import cache

from ahocorasick_rs import AhoCorasick, MatchKind

from pawl.domain.placeholders import Finding
from pawl.gateway.masking.detection.fields import CHINESE_SECRETS, secrecy, words_of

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
    """Find the secrets that have a known prefix or shape."""
    floor = 0
    for index, start, _ in _SEARCH.find_matches_as_indexes(text, overlapping=True):
        if start < floor or not (match := _pattern(index).match(text, start)):
            continue
        value = match[1]
        if match.re.pattern == _BEARER:
            found = _looks_random(value) or "authorization" in text[max(0, start - 20) : start].lower()
        else:
            found = match.re.pattern != _BASIC or _is_user_and_password(value)
        if found and not _is_sample(value):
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


# Secrets that are known only by their name

_ENGLISH_SECRETS = "password|passwd|passphrase|passcode|pass|pwd|secret|token|key|authorization|cookie"
NAME_ENDINGS = f"{_ENGLISH_SECRETS}|{CHINESE_SECRETS}".split("|")
_NAME_SEARCH = AhoCorasick(NAME_ENDINGS, MatchKind.LeftmostLongest)
_NAME_BACKWARDS = re.compile(r"[A-Za-z0-9_. -]*+")

_ASSIGNMENT = re.compile(
    r"(?: (?:for|of|on) (?:[\w.@-]{1,40}+ ?){1,4}?(?=(?<= )is |:))?"  # 'password for the wiki is'
    r"""["'*\]]{0,2}[ \t]{0,8}+(?:(?P<sign>:=|=>|=(?!=)|:|>(?=[^<\s]{1,128}</))|(?<= )(?:(?P<verb>is|was)|to)[ :]"""
    r"|(?P<chinese>(?:已经?)?(?:修?改|重置|设置?|更新)?[是为為成]:?|就是))?(?:\*\*(?= ))?[ \t]{0,8}+",
    re.IGNORECASE,
)
_QUOTED = re.compile(r""""([^"\n]{0,512}+)"|'([^'\n]{0,512}+)'|[`“‘「]([^`”’」\n]{0,512}+)[`”’」]""")
_ALONE_ON_NEXT_LINE = re.compile(r"\r?\n\s{0,16}+(?=(?![-#\w]{1,64}:)[!-~]{4,128}+[ \t]*(?:\r?\n|\Z))")
_SCHEME = re.compile(r"(?:bearer|basic|token) +", re.IGNORECASE)
# Ends at the next parameter of a URL or a connection string, at a closing tag, or with the JSON string it is in.
_BARE = re.compile(r"""(?:(?![&;,][\w.-]{1,32}=|</|"[,}\]:])[!-~\0\xa0À-ž])++""")
_COOKIES = re.compile(r"[\w.-]{1,64}+=[!#-&(-:<-~]*+(?:; ?[\w.-]{1,64}+=[!#-&(-:<-~]*+)*+")
_SAMPLE = re.compile(
    r"[*•.#_?\0-]*|x{3,}|\$\{.*|\$[A-Z_]+|\{\{.*|\{\w*\}|<[\w -]*>?|%s|(?:os\.|process\.env|self\.)\S*|[\w.]+\(\)"
    r"|(?i:null|none|nil|true|false|undefined|n/a|\[?redacted\]?|your[_-][a-z_-]+)|[{\[|>]-?|\[\]|\{\}"
)
_PROSE = re.compile(
    r"[a-z]{2,}(?:ed|ing|ly|ble|ive|ory)|a|an|the|not|no|yes|now|still|too|very|also|just|only|same|different|in|on|at"
    r"|to|for|from|with|and|or|if|it|is|i|we|you|your|my|our|their|his|her|this|that|what|how|why|see|use|ask|enter"
    r"|please|click|go|must|should|can|will|do|reset|change|sent|set|wrong|incorrect|correct|invalid|valid|weak|strong"
    r"|empty|blank|unknown|optional|secure|safe|long|short|old|new|lost|forgot|forgotten|stolen|hidden|ok|fine|good|bad"
    r"|due|about|below|above|here|there|minimum|string|str|text|password|continue|login|log|sign|access|important"
    r"|case-sensitive|[0-9]{1,3}(?:-[0-9]{1,3})?"
)
_WORD = re.compile(r"[A-Za-z][a-z]*(?:[-'/][a-z]+)*|[A-Z]+")
_CLAUSE_END = re.compile(r"(?! [A-Za-z])| (?:and|but|so) ")
_MIXED = re.compile(r"[0-9]|[a-z][A-Z].{0,40}[a-z][A-Z]")


def _is_sample(value: str) -> bool:
    """Tell whether a value is only a sample of a secret, such as `****`, `${KEY}` or `your_key`."""
    return bool(_SAMPLE.fullmatch(value))


def _looks_random(value: str) -> bool:
    return len(value) >= 8 and bool(_MIXED.search(value)) and not value.replace(".", "").isdigit()


def is_secret_field(text: str, label: str) -> bool:
    level = secrecy(label)
    return bool(level) and not _is_sample(text.strip()) and (level == "sure" or _is_opaque(text.strip(), label))


def find_passwords(text: str, lowered: str) -> Iterator[Finding]:
    """Find the values that are assigned to a name such as "password", in code or in prose."""
    floor = 0
    for _, start, end in _NAME_SEARCH.find_matches_as_indexes(lowered):
        link = _ASSIGNMENT.match(text, end)
        if start < floor or not link or (link.end() == end and text[start].isascii()):
            continue
        name = _name(text, start, end)
        level = secrecy(name)
        if not level:
            continue
        position = scheme.end() if (scheme := _SCHEME.match(text, link.end())) else link.end()
        if link["sign"] == ":" and (below := _ALONE_ON_NEXT_LINE.match(text, position)):
            position = below.end()
        if quoted := _QUOTED.match(text, position):
            position, value = quoted.start() + 1, quoted[0][1:-1]
            if scheme := _SCHEME.match(value):
                position, value = position + scheme.end(), value[scheme.end() :]
        elif bare := (_COOKIES if name.endswith("cookie") else _BARE).match(text, position):
            value = _without_punctuation(bare[0])
        else:
            continue
        if len(value) > 64:  # whether or not it is taken, so that no long value is read twice
            floor = position + len(value)
        if _is_sample(value) or (level == "likely" and not _is_opaque(value, name)):
            continue
        if _reads_as_secret(value, link, quoted=bool(quoted)):
            floor = position + len(value)
            yield Finding(position, floor, "secret", value)


def _name(text: str, start: int, end: int) -> str:
    backwards = _NAME_BACKWARDS.match(text[max(0, start - 14) : start][::-1])
    return words_of(text[start - (backwards.end() if backwards else 0) : end])


def _is_opaque(value: str, name: str) -> bool:
    return _looks_random(value) and (" " not in value or name.endswith("cookie"))


def _reads_as_secret(value: str, link: re.Match[str], *, quoted: bool) -> bool:
    spoken = link["sign"] or link["chinese"] or link["verb"]
    if not spoken:  # 'password hunter2', and not 'password reset' or 'password to continue'
        return len(value) >= 6 and " " not in value and bool(_MIXED.search(value)) and value[0] not in "(,:"
    if quoted or link["sign"] not in (None, ":"):
        return True
    if _PROSE.fullmatch(value.lower().rstrip("!?")) or value.startswith(("http://", "https://")):
        return False
    if link["sign"] or link["chinese"] or not _WORD.fullmatch(value):
        return True
    return len(value) >= 5 and bool(_CLAUSE_END.match(link.string, link.end() + len(value)))


def _without_punctuation(value: str) -> str:
    """Strip punctuation from the end of a password. A final ! or ? stays, as it may belong to it."""
    value = value.rstrip(".,;:\"'`")
    for opening, closing in ("()", "[]", "{}"):
        if value.endswith(closing) and opening not in value:
            value = value.rstrip(".,;:\"'`" + closing)
    return value
