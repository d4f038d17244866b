"""Recognising credentials in addresses and headers, and hiding them in text. There is no I/O here."""

import base64
import html
import json
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, quote_plus, unquote, unquote_plus

HIDDEN = "[hidden]"
SIGNED = base64.urlsafe_b64encode(b'{"typ":"JWT","kid":"pawl').decode()
"""The prefix of every token that Pawl signs. It lets any such token be hidden, whichever call or process made it."""

_SHORT = 8
_LONGEST_ID = 19
_WORD_BREAK = re.compile(r"[^A-Za-z0-9]+|(?<=[a-z])(?=[A-Z])")
_CREDENTIAL_NAME = re.compile(
    r"(authorization|authentication|token|secret|passw(or)?d|passphrase|credentials?|cookie|signature|apikey|accesskey"
    r"|appkey|appcode|odbc connect|\b(auth|key|pass|pwd|pat|sig|jwt|session))( \d+)?$"
)
_HARMLESS_NAME = re.compile(
    r"\b((sort|order|group|partition|routing|cache|idempotency|project|issue|space|row|object|public) key"
    r"|(page|next|continuation) token)$"
)
_HOOK_PATH = re.compile(r"(?:hook|/bot)[^?#]*", re.IGNORECASE)
_OPAQUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w:=-]{20,}", re.ASCII)
_KEY = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=.~-]{32,}", re.ASCII)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_ID_NAME = re.compile(
    r"\b(account|tenant|org|organi[sz]ation|company|customer|team|project|workspace|zone|site|store|calendar|drive|folder"
    r"|file|document|(spread)?sheet|database|ref|sha)( ?s?id)?$"
)
"""Matches parameter names such as `account_id`, whose long values are ids and not credentials.

The names are listed because ending in `id` is not enough: some services call their API key `app_id`.
"""
_PLAIN_WORD = re.compile(r"[A-Za-z]{0,16}[0-9]{0,8}")
_AUTHORIZATION = re.compile(r"(?:bearer|basic|token) +(\S+)", re.IGNORECASE)
_PARAMETER = re.compile(r"([?&;#])([\w.$-]+)=([^?&;#>\s]+)")
_PASSWORD = re.compile(r"(?<=//)[^/?#\s]*(?=@)")
_GRANT_NAME = re.compile(r".*sess(ion)?_?id|sign|hmac|tempauth|_state|\w*accesskeyid|saml(request|response)")
_AMBIGUOUS_NAMES = ("code", "key", "policy", "sid", "ticket", "upload_id")
"""Query parameters whose value grants access if it is long, and is an id if it is short, as in
`?ticket=8841`."""
_PAGING_NAME = re.compile(r"skip|delta|sync|pag(e|ing|ination)|next|continu|cursor|start|after", re.IGNORECASE)


def names_a_credential(name: str) -> bool:
    """Tell whether a header, parameter or variable is named like a credential: X-Api-Key is, and sort_key is not."""
    words = _words(name)
    return bool(_CREDENTIAL_NAME.search(words)) and not _HARMLESS_NAME.search(words)


def in_headers(headers: Mapping[str, str]) -> set[str]:
    """Return the values, and parts of values, of the headers that are named like credentials."""
    found = set()
    for value in (value.strip() for name, value in headers.items() if names_a_credential(name)):
        # A service may repeat only the token of "Bearer TOKEN", or only one of several cookies.
        found |= {value, value.partition(" ")[2].strip(), *re.findall(r'=\s*"?([^\s;,"=][^\s;,"]*)', value)}
    return found - {""}


def in_url(url: str) -> set[str]:
    """Return the credentials in a web or database URL, or in part of one, both as written and decoded."""
    is_web = url.lower().startswith("http")
    found = {value for name, value in re.findall(r"[?&;]([\w.-]+)=([^&;#]*)", url) if names_a_credential(name)}
    if login := re.search(r"://([^/:?#]*)(?::([^/?#]*))?@" if is_web else r"://([^/:]*):(.*)@", url):
        user, password = login.groups("")
        found.add(password or (user if is_web else ""))
        if is_web:
            found.add(base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode())
    if hook := _HOOK_PATH.search(url):
        found |= {part for part in hook[0].split("/")[1:] if _OPAQUE.fullmatch(part)}
    found = {value for value in found if not re.fullmatch(r"\{\w+\}", value)}
    return {*found, *map(unquote, found), *map(unquote_plus, found)} - {""}


def keys_among(parameters: Iterable[tuple[str, str]]) -> set[str]:
    """Return the header or query values that look like API keys or tokens, whatever the parameters are named."""
    given = [(name, value.strip()) for name, value in parameters]
    tokens = {found[1] for _, value in given if (found := _AUTHORIZATION.fullmatch(value))}
    return tokens | {value for name, value in given if _KEY.fullmatch(value) and not _is_identifier(name, value)}


def _is_identifier(name: str, value: str) -> bool:
    """Tell whether a long value is harmless and not an API key: a UUID, named as an id, or made of plain words."""
    is_words = all(_PLAIN_WORD.fullmatch(part) for part in re.split(r"[\W_]", value))
    return bool(_UUID.fullmatch(value) or _ID_NAME.search(_words(name))) or is_words


def _words(name: str) -> str:
    return " ".join(_WORD_BREAK.split(name)).strip().lower()


def without_access_grants(address: str) -> str:
    """Hide the secrets in a URL that a service returned: a login, a signature, a token or a session id."""

    def hide(parameter: re.Match[str]) -> str:
        separator, name, value = parameter.groups()
        if name.lower() in _AMBIGUOUS_NAMES:
            is_grant = len(value) > _LONGEST_ID
        else:
            is_named = names_a_credential(name) or bool(_GRANT_NAME.fullmatch(name.lower()))
            is_grant = is_named and not _PAGING_NAME.search(name)
        return f"{separator}{name}={HIDDEN}" if is_grant else parameter[0]

    return _PARAMETER.sub(hide, _PASSWORD.sub(HIDDEN, address))


def pattern_for(secrets: Iterable[str], flags: int = 0) -> re.Pattern[str]:
    """Return a regular expression that finds these secrets, and any token that Pawl signed, so as to hide them.

    It also finds a secret that is escaped for JSON, a URL or HTML.
    """
    spellings = {spelling for secret in secrets if secret for spelling in _spellings(secret)}
    literals = map(_pattern, sorted(spellings, key=len, reverse=True))
    return re.compile("|".join([rf"{SIGNED}[A-Za-z0-9_-]*(?:\.[A-Za-z0-9_-]+){{0,2}}", *literals]), flags)


def _spellings(secret: str) -> set[str]:
    in_json, raw = json.dumps(secret)[1:-1], secret.encode(errors="replace")
    in_address = {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    return {secret, repr(secret)[1:-1], in_json, in_json.replace("/", r"\/"), html.escape(secret), *in_address}


def _pattern(secret: str) -> str:
    """Return the regular expression that finds one secret in text.

    A short secret, like the 2 of `?version=2`, matches only where no letter or digit is next to it.
    """
    return re.escape(secret) if len(secret) >= _SHORT else rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])"
