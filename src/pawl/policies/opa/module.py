"""A policy's Rego files as the one module that OPA is given.

OPA compiles after each upload, so files sent one by one could not refer to each other, and a server that held
only some of them would answer without the others' denials. One module is there whole, or not at all.
"""

import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from string import Template

from pawl.domain.values import Json
from pawl.workspace.documents import ConfigError
from pawl.workspace.sections.opa import Rego

ANSWER = "pawl_answer"
"""The name of the Rego rule that Pawl queries for a decision on a tool call.

Its value is a list with the decision, or an empty list if there is none. It is undefined if the policy is not loaded.
"""
PRESENCE = "pawl_loaded"

_IMPORT = re.compile(r"import[ \t]+[\w.]+(?:[ \t]+as[ \t]+\w+)?(?=[ \t]*(?:#|$))")
_READS_LOST = re.compile(r'\binput(?:\.lost\b|\["lost"\])')
_REFUSED = {
    "http.send": "reaches the network",
    "net.lookup_ip_addr": "reaches the network",
    "json.match_schema": "fetches what a schema's $ref names",
    "json.verify_schema": "fetches what a schema's $ref names",
    "opa.runtime": "reads the server's environment",
}

_EXACT = Template("""package ${package}_exact

pawl_loaded := data.${package}.pawl_loaded
pawl_answer := answer if {
    answer := data.${package}.pawl_answer
        with plus as exact_plus with minus as exact_minus with mul as exact_mul with div as exact_div
        with sum as exact_sum
}

scales := [1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000, 1000000000]
places(n) := count(trim_prefix(trim_left(json.marshal(n), "-0123456789"), "."))
scale(numbers) := scales[max({places(n) | n := numbers[_]})] if {
    every n in numbers {
        is_number(n)
        abs(n) < 1000000000000000
        not contains(lower(json.marshal(n)), "e")
    }
}
exact_plus(a, b) := (round(a * s) + round(b * s)) / s if {
    s := scale([a, b])
    s > 1
} else := a + b
exact_minus(a, b) := (round(a * s) - round(b * s)) / s if {
    s := scale([a, b])
    s > 1
} else := a - b
exact_mul(a, b) := (round(a * s) * round(b * t)) / (s * t) if {
    [s, t] := [scale([a]), scale([b])]
    s * t > 1
} else := a * b
exact_div(a, b) := round(a * s) / round(b * s) if {
    b != 0
    s := scale([a, b])
} else := a / b
exact_sum(numbers) := sum([round(n * s) | n := numbers[_]]) / s if {
    s := scale(numbers)
    s > 1
} else := sum(numbers)
""")
"""A Rego module that evaluates the policy with exact decimals in place of OPA's binary floating point.

It is separate, because a policy's rule named `max` or `count` would hide the built-in function.
"""


class Module:
    """A workspace's Rego files, joined into one module that remembers where each line came from."""

    def __init__(self, files: Sequence[Rego]) -> None:
        self.package = f"pawl_{secrets.token_hex(12)}"
        """A random package name, so that no other workspace or version on the server can replace the module."""
        self._files = files
        self._lines = list(_joined(files))
        ours = [f"{PRESENCE} := true", f"{ANSWER} := [pawl_each | pawl_each := decision]"]
        self.text = "\n".join([f"package {self.package}", *(text for _, _, text in self._lines), *ours, ""])
        self.entry_package = f"{self.package}_exact"
        """The Rego package that Pawl queries, which wraps the policy in exact arithmetic.

        It is uploaded to OPA last and removed first.
        """
        self.entry_text = _EXACT.substitute(package=self.package)

    def lost_field(self, lost: Iterable[str]) -> str | None:
        """Return one of the `lost` fields, whose values were blocked or erased, that the Rego source mentions.

        Return None if it mentions none, or if it handles such fields itself by reading `input.lost`.
        """
        code = "\n".join(text for _, _, text in self._lines if not text.lstrip().startswith("#"))
        named = (field for field in lost if re.search(rf"(?<!\w){re.escape(field)}(?!\w)", code))
        return None if _READS_LOST.search(code) else next(named, None)

    def place(self, error: Json) -> tuple[str, int] | None:
        """Return the file and line of one of OPA's errors, or None if it lies in none of the files."""
        match error:
            case {"location": {"file": self.package, "row": int(row)}} if 0 <= row - 2 < len(self._lines):
                return self._lines[row - 2][:2]
        return None

    def fault(self, error: Json) -> ConfigError:
        """Convert OPA's compile error to a `ConfigError`. It is safe to quote, as it holds no tool call's values."""
        message = " ".join(str(error.get("message")).replace(f"data.{self.package}.", "").split())
        if place := self.place(error):
            return ConfigError(*place, f"OPA refuses this: {message.replace(self.package, 'pawl')}.")
        if "var decision is unsafe" in message or "pawl_each" in message:
            return ConfigError(self._files[0].file, 1, "no Rego file has a rule 'decision'. Add one.")
        advice = " Look for a bracket that is left open." if error.get("code") == "rego_parse_error" else ""
        return ConfigError(*self._lines[-1][:2], f"OPA refuses this: {message}.{advice}")

    def refusals(self, tree: Json, *, has_data: bool) -> Iterator[ConfigError]:
        """Yield an error for each forbidden function, such as `http.send`, or data path in the Rego's syntax tree."""
        for path in set(_references(tree)):
            name = ".".join(path[:2])
            if why := _REFUSED.get(name):
                yield self._at(name, f"{name} {why}, so Pawl refuses it. Have a tool fetch what the rule needs.")
            elif name == "data.pawl":
                yield self._at(name, "the package has another name in OPA. Name its rules without 'data.pawl.'.")
            elif path[0] == "data" and path[1:2] != (self.package,) and not has_data:
                yield self._at(name, f"{name} is never defined in the OPA that Pawl starts. Put the data in a rule.")

    def _at(self, name: str, message: str) -> ConfigError:
        """Make an error at the first line of Rego that mentions `name`, since OPA's syntax tree has no line numbers."""
        written = re.compile(r"[^#]*\b" + r"\W+".join(map(re.escape, name.split("."))))
        file, line, _ = next((each for each in self._lines if written.match(each[2])), self._lines[0])
        return ConfigError(file, line, message)


def _joined(files: Sequence[Rego]) -> Iterator[tuple[str, int, str]]:
    """Yield the file, number and text of each line of Rego, blanking repeated imports, which OPA refuses."""
    imported: set[tuple[str, ...]] = set()
    for rego in files:
        earlier = imported.copy()
        for number, line in enumerate(rego.body.rstrip().split("\n"), 1):
            words = tuple(found[0].split()) if (found := _IMPORT.match(line)) else None
            if words:
                imported.add(words)
            yield rego.file, number, "" if words in earlier else line


def _references(node: Json) -> Iterator[tuple[str, ...]]:
    match node:
        case {"type": "ref", "value": [{"type": "var", "value": str(head)}, {"type": "string", "value": str(key)}, *_]}:
            yield head, key
        case {"type": "ref", "value": [{"type": "var", "value": str(head)}, *_]}:
            yield (head,)
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _references(child)
