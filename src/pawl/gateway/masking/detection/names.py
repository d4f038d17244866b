"""Detection of people's names in European alphabets, by a title, the words around them or their field."""

import re

from pawl.domain.name_parts import TITLES
from pawl.domain.placeholders import Finding
from pawl.gateway.masking.detection.fields import Certainty
from pawl.gateway.masking.detection.text_forms import Reader, Span
from pawl.gateway.masking.detection.vocabulary import (
    GIVEN_NAMES,
    GRAMMAR,
    NAMESAKES,
    NOT_PEOPLE,
    NOT_SURNAMES,
    ORGANISATIONS,
    PARTICLES,
    is_ordinary,
)

_REACH = 60
_MAX_WORDS = 6
_TITLES = f"{TITLES}|miss|professor|doctor|herrn|mme|mlle|madame|monsieur|senor|senora|sra|signora"
_ROLES = (
    "customer|client|patient|employee|applicant|candidate|guest|passenger|tenant|student|member|user|cardholder"
    "|policyholder|account holder|recipient|colleague|caller|claimant|beneficiary|nurse|manager|wife|husband"
    "|son|daughter|mother|father|brother|sister|friend|attn|c o|kunde|kundin"
)

# An initial or a word, and the space after it.
_WORD = re.compile(
    r"([A-Z]\.|[A-Za-z]{1,30}+(?:(?:-|'(?!s\b|ll\b|d\b))[A-Za-z]{1,30}+){0,3}+(?![0-9_@]|[./]\w{2}))"
    r"([ \xa0]{1,2}|(?<=\.))?"
)
_LETTERS = re.compile(r"[^\W\d_]+")
_TITLE_WORDS = frozenset(_TITLES.split("|"))
_TITLE = re.compile(rf"(?:(?i:{_TITLES})\b\.? {{0,2}}){{0,3}}")
_GREETING_BEFORE = re.compile(r"(?i:\b(?:hi|hello|hey|morning|afternoon|evening)\b[a-z ]{0,12}[,.!]?\s{1,3})\Z")
_AFTER_CUE = re.compile(r"[.,:]?[ \xa0]{1,3}[\"'*]{0,2}|[.:]")
_NEXT_WORD = re.compile(r"[,:]?[ \xa0]{1,3}[\"'*]{0,2}([A-Za-z]+)")
_CAPITALISED_GIVEN_NAMES = frozenset(name.capitalize() for name in GIVEN_NAMES)
_AFTER_SIGN_OFF = re.compile(r"[,.!]?[ \t]*+(?:\r?\n[ \t>-]*+){1,3}|, ")
_ENDS_LINE = re.compile(r"[,.:!]?[ \t]*+(?:\r?\n|\Z)")
_ENDS_CLAUSE = re.compile(r"[,.;:!?\n]|\Z| (?:and|but|from|i) ")
_TITLE_GOES_ON = re.compile(r" [A-Z][a-z]")
_ON_THE_PHONE = re.compile(r",? (?:from|speaking|calling|here|again)\b")
_GOES_ON = re.compile(r"(?:'s)? [a-z(]|[,.]")
_AFTER_NAME = re.compile(r",? (& |[A-Za-z]+)")
_BRAND = re.compile(r"(?i:pepper|martens|oetker|scholl|seuss|who|clean|coffee|muscle|robot|universe|dior)\b")
_CAPITALISED_BEFORE = re.compile(
    r"(?<![A-Za-z0-9])(?:(?:[A-Z][A-Za-z'.-]{0,30}+,?|van|von|der?) ){0,3}[A-Z][A-Za-z'.-]*+\Z"
)
_BEFORE_CONTACT = re.compile(
    r"""[A-Z](?:[A-Za-z.-]++|'(?=\w))*+(["']?(?: ?[<(\[](?:mailto:)?|,? |,|[ \t]*\r?\n[\s>]{0,8}| - | at | on ))\Z"""
)
_ONLY_LETTERS = re.compile(r"[^\W\d_]++(?:[ \xa0.,'·・&-]{1,3}+[^\W\d_]++){0,7}\.?")
_NO_NAME = re.compile(r"(?i:n/?a|not .*|no .*)")


def name_before(text: str, contact: Finding) -> Span | None:
    """Find the name in front of an email address, a phone number or a street address."""
    start = contact.start
    link = _BEFORE_CONTACT.search(text, start - 40, start)
    if not link or (contact.kind != "email" and not _has_given_name(text, link.start(1))):
        return None
    if not (span := _name_ending_at(text, link.start(1))):
        return None
    words = _words_in(text, span)
    if contact.kind == "email":
        mailbox = contact.normal.partition("@")[0]
        is_named = len(words) > 1 and any(len(word) > 2 and word in mailbox for word in words)
        if is_named or ("<" in link[1] and (len(words) > 1 or words[0] in GIVEN_NAMES)):
            return span
    return span if len(words) > 1 and words[0] in GIVEN_NAMES else None


def is_name(value: str, certainty: Certainty) -> bool:
    """Tell whether the whole of a field's value, without its accents, is a person's name."""
    if not _ONLY_LETTERS.fullmatch(value) or _NO_NAME.fullmatch(value):
        return False
    words = _LETTERS.findall(value.lower())
    if certainty is Certainty.SURE:
        is_login = "-" in value and " " not in value and value.islower() and GIVEN_NAMES.isdisjoint(words)
        is_company = len(words) > 1 and words[-1] in ORGANISATIONS
        is_sentence = len(words) > 2 and any(
            len(word) > 2 and word in GRAMMAR for word in words[1:-1] if word not in PARTICLES
        )
        return not (is_login or is_company or is_sentence or words[-1] in NOT_PEOPLE)
    if _is_namesake(words):
        return False
    if "&" in value or any((len(word) > 2 and is_ordinary(word)) or word in ORGANISATIONS for word in words):
        return False
    if len(words) == 1:
        return certainty is Certainty.LIKELY and words[0] in GIVEN_NAMES and value[0].isupper()
    if " " not in value:  # a login name or a slug
        return False
    if words[0] in GIVEN_NAMES or words[0] in _TITLE_WORDS or ("," in value and words[1] in GIVEN_NAMES):
        return True
    return certainty is Certainty.LIKELY and all(word[0].isupper() or word in PARTICLES for word in value.split())


def without_title(text: str, start: int, end: int) -> Span:
    """Return the span of a name without its title, such as "Dr", unless the title is all there is."""
    title = _TITLE.match(text, start, end)
    return (title.end(), end) if title and title.end() < end and text[title.end()].isalpha() else (start, end)


def name_at(text: str, position: int, *, any_case: bool = False) -> Span | None:
    """Match the words from `position` on that could be a person's name, leaving out any title."""
    title = _TITLE.match(text, position)
    start = end = position = title.end() if title else position
    for _ in range(_MAX_WORDS):
        if not (match := _WORD.match(text, position)):
            break
        word, position = match[1], match.end()
        if word not in PARTICLES:
            is_initial = len(word.rstrip(".")) == 1 and word != "I" and word.isupper()
            if not is_initial and (is_ordinary(word) or not (any_case or word[0].isupper())):
                break
            if word.lower() in ORGANISATIONS:
                return None
            if end > start and text.startswith(":", match.end(1)) and not text.startswith(":\n", match.end(1)):
                break
            end = match.end(1) if len(word) > 1 else end
        if match[2] is None:
            break
    return (start, end) if end > start and not _goes_on_as_company(text, end) else None


def _is_namesake(words: list[str]) -> bool:
    """Tell whether words that read like a name are a well-known brand, a product or a place."""
    return len(words) > 1 and (words[-1] in NOT_SURNAMES or " ".join(words) in NAMESAKES)


def _goes_on_as_company(text: str, end: int) -> bool:
    """Tell whether a name goes on as a company's does, as in "Miller & Sons" or "Miller, Inc"."""
    if not (after := _AFTER_NAME.match(text, end)):
        return False
    word = after[1]
    return word == "& " or (word.lower() in ORGANISATIONS and (word[0].isupper() or len(word) < 5))


def _has_given_name(text: str, end: int) -> bool:
    """Tell whether a common given name is among the last few words, which saves a slower search."""
    before = text[max(0, end - 40) : end]
    return not _CAPITALISED_GIVEN_NAMES.isdisjoint(before.replace(">", " ").replace('"', " ").split())


def _name_ending_at(text: str, end: int) -> Span | None:
    if not (match := _CAPITALISED_BEFORE.search(text, end - _REACH, end)):
        return None
    start = match.start()
    words = [*re.finditer(r"\S+ ?", match[0])]
    for index, word in enumerate(words):
        plain = word[0].rstrip(" ,.").lower()
        is_inverted = "," in word[0] and index == 0 and len(words) <= 3 and text[start - 1 : start] == '"'
        if plain in ORGANISATIONS:
            return None
        if (len(plain) > 1 and is_ordinary(plain)) or plain in _LEAD_INS or ("," in word[0] and not is_inverted):
            start = match.start() + word.end()
    return (start, end) if start < end - 1 and not text.endswith(".", 0, end) else None


def _words_in(text: str, span: Span) -> list[str]:
    return _LETTERS.findall(text[span[0] : span[1]].lower())


def _name_after(text: str, end: int, *, any_case: bool = False) -> Span | None:
    link = _AFTER_CUE.match(text, end)
    return name_at(text, link.end(), any_case=any_case) if link else None


def _read_after_title(text: str, start: int, end: int) -> Span | None:
    title = text[start:end]
    if title.lower() in ("mr", "mrs") and title != "MR":
        span = _name_after(text, end) or _ordinary_surname(text, end) or _lower_case_name(text, end, most=1)
    elif title.istitle() and text[end : end + 1] not in ",:" and (len(title) < 5 or text[end] != "."):
        span = _name_after(text, end)
    else:
        span = _read_known_name(text, start, end)
    return span if span and not _BRAND.fullmatch(text, *span) else None


def _ordinary_surname(text: str, end: int) -> Span | None:
    """Match a surname after a title even if it is an ordinary word, as in "Mr Price"."""
    word = _NEXT_WORD.match(text, end + text.startswith(".", end))
    return word.span(1) if word and word[1].istitle() and word[1].lower() not in GRAMMAR else None


def _read_full_name(text: str, start: int, end: int) -> Span | None:
    """Find a person's name after words such as "I am". Two capitalised words suffice, even if not a known name."""
    span = _name_after(text, end) if text.startswith(" ", end) else None
    is_full = span and " " in text[span[0] : span[1]] and not _TITLE_GOES_ON.match(text, span[1])
    if span and is_full and (text[start:end].lower() != "this is" or _is_caller(text, start, span[1])):
        return span
    return _read_known_name(text, start, end)


def _is_caller(text: str, start: int, end: int) -> bool:
    """Tell whether "this is X" introduces a person: it follows a greeting, or is followed by a word like "calling"."""
    is_greeted = _ENDS_CLAUSE.match(text, end) and _GREETING_BEFORE.search(text, start - 28, start)
    return bool(is_greeted or _ON_THE_PHONE.match(text, end))


def _read_after_introduction(text: str, _start: int, end: int) -> Span | None:
    """Find a name in any letter case after words such as "my name is"."""
    return _name_after(text, end) or _lower_case_name(text, end, most=3)


def _lower_case_name(text: str, end: int, most: int) -> Span | None:
    if not (span := _name_after(text, end, any_case=True)):
        return None
    words = text[span[0] : span[1]].split(" ")
    if words[0] in GIVEN_NAMES and len(words) > 1 and most < 2:
        most = 2
    if words[0] not in GIVEN_NAMES and words[0].endswith(("ed", "elt", "rect", "ing")) and len(words[0]) > 4:
        return None
    is_whole = len(words) <= most and _ENDS_CLAUSE.match(text, span[1])
    return span if is_whole else (span[0], span[0] + len(" ".join(words[: min(most, 2)])))


def _read_after_role(text: str, start: int, end: int) -> Span | None:
    """Find a name after a role, as in "Customer Anna Schmidt" but not "Customer Loyalty Scheme"."""
    if not (word := _NEXT_WORD.match(text, end)) or word[0][0] == ",":
        return _read_known_name(text, start, end)
    if word[1].islower():
        return _known_in_lower_case(text, end)
    if not (span := _name_after(text, end)) or _is_namesake(words := _words_in(text, span)):
        return None
    if words[0] in GIVEN_NAMES:
        return span
    is_heading = _TITLE_GOES_ON.match(text, span[1]) or (text[start].isupper() and not _GOES_ON.match(text, span[1]))
    has_acronym = any(len(word) > 2 and word.isupper() for word in text[span[0] : span[1]].split())
    return span if " " in text[span[0] : span[1]] and not is_heading and not has_acronym else None


def _known_in_lower_case(text: str, end: int) -> Span | None:
    word = _NEXT_WORD.match(text, end)
    span = _lower_case_name(text, end, most=2) if word and word[1] in GIVEN_NAMES and word[1] != "mark" else None
    return span if span and " " in text[span[0] : span[1]] else None


def _read_known_name(text: str, _start: int, end: int) -> Span | None:
    """Find a person's name after a weak keyword, such as "ask", only if it begins with a common given name."""
    word = _NEXT_WORD.match(text, end)
    span = _name_after(text, end) if word and word[1].lower() in GIVEN_NAMES else None
    return span if span and not _is_namesake(_words_in(text, span)) else None


def _read_after_dear(text: str, start: int, end: int) -> Span | None:
    span = _name_after(text, end) if text[start] == "D" and text.startswith(" ", end) else None
    return span if span and not _TITLE_GOES_ON.match(text, span[1]) else _read_known_name(text, start, end)


def _read_after_greeting(text: str, start: int, end: int) -> Span | None:
    span = _name_after(text, end)
    is_salutation = span and text.startswith(" ", end) and text.startswith(",", span[1]) and text[start].isupper()
    return span if is_salutation else _read_known_name(text, start, end)


def _read_after_sign_off(text: str, start: int, end: int) -> Span | None:
    link = _AFTER_SIGN_OFF.match(text, end)
    if link and (span := name_at(text, link.end())):
        words = _words_in(text, span)
        is_signature = "," in link[0] or (len(words) > 1 and text[start:end].lower() not in ("best", "thanks"))
        if words[0] in GIVEN_NAMES or (is_signature and _ENDS_LINE.match(text, span[1])):
            return span
    return _read_known_name(text, start, end)


def _read_before_verb(text: str, start: int, _end: int) -> Span | None:
    """Find a name before a verb or a possessive, as in "Anna Schmidt lives in Leeds"."""
    if start < 3 or text[start - 1] not in " '" or not _has_given_name(text, start - 1):
        return None
    span = _name_ending_at(text, start - 1)
    words = _words_in(text, span) if span else []
    return span if words and words[0] in GIVEN_NAMES and not _is_namesake(words) else None


_VERBS = "ask|asked|tell|told|call|email|contact|refund|pay|meet|met|notify|invite|remind|cc|find|erase|forget"
_LEAD_INS = frozenset(f"{_TITLES}|{_ROLES}|{_VERBS}|send|write|reach".split("|"))
NAME_READERS: dict[Reader, str] = {
    _read_after_title: _TITLES,
    _read_after_introduction: "my name is|my name s|his name is|her name is|full name is|first name is"
    "|last name is|surname is|maiden name is|customer s name is|mein name ist|ich heise|ich heisse|je m appelle"
    "|me llamo|mi nombre es|mi chiamo|meu nome e",
    _read_after_role: f"{_ROLES}|on behalf of|signed by|spoke to|spoke with|speaking with|in the name of",
    _read_full_name: "i am|i m|this is|customer named|client named|patient named|person named|employee named"
    "|user named|someone named|man named|woman named",
    _read_after_dear: "dear",
    _read_after_greeting: "hi|hello|hey|good morning|good afternoon|good evening|hallo|bonjour|hola",
    _read_after_sign_off: "regards|sincerely|faithfully|best wishes|cheers|thanks|thank you|best|grusen|gruse",
    _read_known_name: f"{_VERBS}|call me|number of|number for|address of|address for|email of|email for|details of"
    f"|details for|name is|named|called|sir|look up|assigned to|belongs to"
    "|sent to|send to|it to|ship to|write to|talk to|speak to|reply to|refund to|approved by|written by|sent by"
    "|submitted by|requested by|reported by|placed by|order for|refund for|account for|meeting with|message from"
    "|email from|letter from|call from|complaint from|request from"
    "|holder is|customer is|patient is|recipient is|balance of|balance for|reminder to|note to|email to|message to"
    "|letter to|invoice to|invoice for|payment to|payment from|orders for|orders of|orders by|order from|orders from"
    "|ticket from|booking for|reservation for|appointment for|record of|records of|records for|history for|search for"
    "|know about|data on|data about",
    _read_before_verb: "said|says|wrote|writes|asked|asks|called|lives|lived|moved|wants|works|ordered|complained"
    "|phoned|emailed|was born|s address|s phone|s email|s order|s account|s card|s number|s salary|s refund",
}
