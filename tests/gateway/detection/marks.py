"""Examples in which «kind value» marks exactly what must be found."""

import re

MARK = re.compile(r"«(\w+) (.*?)»", re.DOTALL)


def unmarked(example):
    return MARK.sub(r"\2", example)


def marked(text, findings):
    for start, end, kind, _ in reversed(findings):
        text = f"{text[:start]}«{kind} {text[start:end]}»{text[end:]}"
    return text
