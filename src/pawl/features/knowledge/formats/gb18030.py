"""Tells text in GB18030, which includes GBK, from text in other encodings that also decodes as GB18030.

Real text consists mostly of characters that its encoding's standard lists as frequent, and misread text does not.
General charset detectors refuse or misread short Chinese texts, so none is used.
"""

import re
from collections import Counter
from contextlib import suppress

_FREQUENT = {
    "gb18030": re.compile(rb"[\xa1-\xa3\xa6-\xa9\xb0-\xd7][\xa1-\xfe]|[\x81-\xfe][0-9][\x81-\xfe][0-9]"),
    "cp950": re.compile(rb"[\xa1-\xc5].|\xc6[\x40-\x7e]"),
    "cp932": re.compile(rb"[\x81-\x83\x88-\x98]."),
    "euc_jp": re.compile(rb"[\xa1-\xa5\xb0-\xcf]."),
    "euc_kr": re.compile(rb"[\xa1-\xa3\xb0-\xc8]."),
}
"""For each East Asian encoding, the byte patterns of its common characters: punctuation, letters and frequent
ideographs.

cp950 is Big5, cp932 Shift-JIS. GB18030's four-byte codes count as well, because no other encoding has them.
"""

_ACCENTS = "[\u00c0-\u00ff\u0152\u0153\u0160\u0161\u017d\u017e\u2013-\u2026\u00ab\u00b0\u00b4\u00bb\u00bf]{1,2}"
_IN_LATIN_WORD = re.compile(rf"(?<=[A-Za-z]){_ACCENTS}(?![^\0-\x7f])|(?<![^\0-\x7f]){_ACCENTS}(?=[A-Za-z])")
_ENOUGH_HANGUL = 12


def decode_gb18030(content: bytes) -> str | None:
    """Return the text, or None if the content is not valid GB18030 or is more likely in another encoding."""
    try:
        text = content.decode("gb18030")
    except UnicodeDecodeError:
        return None
    share = _frequent_share(text, "gb18030", "cp950")  # GBK holds traditional characters too
    if share < 0.5 or _is_western(content.decode("cp1252", "replace")):
        return None
    for encoding in ("cp950", "cp932", "euc_jp", "euc_kr"):
        with suppress(UnicodeDecodeError):
            other = content.decode(encoding)
            other_share = _frequent_share(other, encoding)
            # Hangul has the codes of half the frequent ideographs, and only a short Chinese text keeps to that half.
            is_korean = other_share == 1 and len(set(re.findall("[\uac00-\ud7a3]", other))) >= _ENOUGH_HANGUL
            if other_share > share or is_korean:
                return None
    return text


def _frequent_share(text: str, *encodings: str) -> float:
    """Return the share of the characters beyond ASCII that are frequent in any of the encodings."""
    counts = {character: count for character, count in Counter(text).items() if not character.isascii()}
    frequent = sum(
        count
        for character, count in counts.items()
        if any(_FREQUENT[encoding].fullmatch(character.encode(encoding, "ignore")) for encoding in encodings)
    )
    return frequent / max(sum(counts.values()), 1)


def _is_western(text: str) -> bool:
    """Return whether most characters beyond ASCII are accents or punctuation, in ones and twos beside Latin letters."""
    return sum(map(len, _IN_LATIN_WORD.findall(text))) > 0.75 * (len(text) - len(text.encode("ascii", "ignore")))
