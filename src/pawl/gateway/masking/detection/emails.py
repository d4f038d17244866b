"""Detection of email addresses, which are read outwards from each @."""

import re
from collections.abc import Iterator

from pawl.domain.placeholders import Finding
from pawl.gateway.masking.detection.vocabulary import GRAMMAR

_REACH = 128
_LETTER = "A-Za-z0-9À-ÖØ-öø-ž"
_DOMAIN = re.compile(rf"@( ?)((?:[{_LETTER}][{_LETTER}-]{{0,62}}+\.){{1,8}}(?:xn--[a-z0-9]{{2,24}}|[A-Za-z]{{2,24}}))")
# Read backwards. An apostrophe belongs to O'Brien, and an ellipsis to the sentence.
_LOCAL = re.compile(rf"( ?)((?:[{_LETTER}_+-]|\.(?!\.)|'(?=[A-Za-z](?![A-Za-z])))++)")
_IN_URL_PASSWORD = re.compile(r"://[^\s/:]*+:[^\s/]*+\Z")
_NEXT_SENTENCE = re.compile(r"[a-z0-9.-]+\.(?:com|net|org|edu|gov|cn|uk|de|io)(\.[A-Z][a-z]+|[A-Z][A-Za-z]*)")
_FILE_TYPES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp", ".js", ".css", ".service")
SIGNS_OF_SPELLING = (" dot ", "[dot]", "(dot)", "[at]", "(at)")
_DOT = re.compile(r" ?[\[(]dot[\])] ?| dot |\.")
_SPELT_DOMAIN = re.compile(
    rf"at(?:(?<=[\[(]at)[\])] ?|(?<= at) )((?:[a-z0-9-]{{1,63}}+(?:{_DOT.pattern})){{1,4}}[a-z]{{2,12}})\b"
)
_SPELT_LOCAL = re.compile(rf"((?:[a-z0-9_+-]{{1,32}}+(?:{_DOT.pattern})){{0,3}}[a-z0-9_+-]{{1,32}}+) ?[ \[(]\Z")
_SPELT_OUT = re.compile(r"[\])]| dot (?:com|net|org|edu|gov|[a-z]{2})\Z")


def find_spelt_emails(lowered: str) -> Iterator[Finding]:
    """Find email addresses written like `li at example dot com` or `li[at]example.com`."""
    for domain in _SPELT_DOMAIN.finditer(lowered):
        at = domain.start()
        local = _SPELT_OUT.search(domain[0]) and _SPELT_LOCAL.search(lowered, at - 64, at)
        if local and local[1] not in GRAMMAR and not domain[1].startswith(("the ", "a ", "www")):
            yield Finding(local.start(), domain.end(), "email", _DOT.sub(".", f"{local[1]}@{domain[1]}"))


def find_emails(text: str) -> Iterator[Finding]:
    floor = 0
    for match in _DOMAIN.finditer(text):
        at = match.start()
        before = text[max(floor, at - _REACH) : at]
        backwards = _LOCAL.match(before[::-1])
        if not backwards or ("://" in before and _IN_URL_PASSWORD.search(before)):
            continue
        local, domain = backwards[2][::-1].lstrip(".+-'"), match[2]
        if glued := _NEXT_SENTENCE.fullmatch(domain):
            domain = domain[: glued.start(1)]
        if not local or local == "git" or domain.endswith(_FILE_TYPES):
            continue
        if (match[1] or backwards[1]) and (local.isalpha() or local.endswith(".")):  # 'sales are up @ acme.com'
            continue
        floor = match.start(2) + len(domain)
        yield Finding(at - len(backwards[1]) - len(local), floor, "email", f"{local}@{domain}".lower())
