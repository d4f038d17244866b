"""Secrets that are known only by what they are called: `password: x`, `api_key=x`, 密码是x, or a field's name."""

import re
from collections.abc import Iterator
from functools import lru_cache

from ahocorasick_rs import AhoCorasick, MatchKind

from pawl.domain.findings import Finding
from pawl.gateway.masking.detection.cues import words_of

_CHINESE = "密码|密碼|口令|密钥|秘钥|金鑰|私钥|令牌"
NAME_ENDINGS = f"password|passwd|passphrase|passcode|pass|pwd|secret|token|key|authorization|cookie|{_CHINESE}".split(
    "|"
)
_NAME_SEARCH = AhoCorasick(NAME_ENDINGS, MatchKind.LeftmostLongest)
_SURE_NAME = re.compile(
    r"(?:pass ?(?:word|wd|phrase|code)s?(?: confirm(?:ation)?| hash)?|pwd|(?:db|smtp|user|admin|mail) pass"
    r"|(?:api|access|secret|private|app|signing|encryption|master|account|subscription) ?keys?"
    r"|(?:client|app|api|webhook|signing|jwt|corp|consumer|key) ?secret"
    r"|(?:access|refresh|auth|api|bearer|session|id|bot|private|security) ?token"
    rf"|{_CHINESE})\Z"
)
_LIKELY_NAME = re.compile(r"(?:^| )(?:secret|token|pass|authorization|cookie)\Z")
_CURSOR = re.compile(r"(?:page|next|prev|previous|continuation|pagination|cursor|sync|idempotency|request) token\Z")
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
_PLACEHOLDER = re.compile(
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


def is_placeholder(value: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(value))


def looks_random(value: str) -> bool:
    return len(value) >= 8 and bool(_MIXED.search(value)) and not value.replace(".", "").isdigit()


@lru_cache(maxsize=4096)
def secrecy(words: str) -> str:
    """'sure' if whatever has this name is a secret, 'likely' if it depends on the value, or else nothing."""
    if _SURE_NAME.search(words):
        return "sure"
    return "likely" if _LIKELY_NAME.search(words) and not _CURSOR.search(words) else ""


def is_secret_field(text: str, label: str) -> bool:
    level = secrecy(label)
    return bool(level) and not is_placeholder(text.strip()) and (level == "sure" or _is_opaque(text.strip(), label))


def find_passwords(text: str, lowered: str) -> Iterator[Finding]:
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
        if is_placeholder(value) or (level == "likely" and not _is_opaque(value, name)):
            continue
        if _reads_as_secret(value, link, quoted=bool(quoted)):
            floor = position + len(value)
            yield Finding(position, floor, "secret", value)


def _name(text: str, start: int, end: int) -> str:
    backwards = _NAME_BACKWARDS.match(text[max(0, start - 14) : start][::-1])
    return words_of(text[start - (backwards.end() if backwards else 0) : end])


def _is_opaque(value: str, name: str) -> bool:
    return looks_random(value) and (" " not in value or name.endswith("cookie"))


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
    """A final ! or ? stays: it is as often the password's as the sentence's."""
    value = value.rstrip(".,;:\"'`")
    for opening, closing in ("()", "[]", "{}"):
        if value.endswith(closing) and opening not in value:
            value = value.rstrip(".,;:\"'`" + closing)
    return value
