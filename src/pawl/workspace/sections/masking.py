"""The `masking` section of pawl.yaml: what to replace with placeholders besides the built-in kinds of data."""

from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pawl.domain.placeholders import BUILT_IN_KINDS
from pawl.workspace.fields import Definition, FieldError, Kind, Lower, OneOrMany, Upper


def compile_pattern(pattern: str) -> Any:
    """Compile a regular expression with RE2, which runs in linear time. Raises `ValueError`."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        raise ValueError(
            f"not an RE2 pattern: {reason}. RE2 has no lookarounds or backreferences; to mask a part, set 'group'."
        ) from None


def _check_pattern(pattern: str) -> str:
    compiled = compile_pattern(pattern)
    # The second text is for the likes of \b, which need a neighbour to match nothing.
    if any(not match[0] for text in ("", "a 1") for match in compiled.finditer(text)):
        raise ValueError("this pattern matches the empty string. Make it need a character, with + in place of *.")
    return pattern


def _check_region(region: str) -> str:
    from phonenumbers import SUPPORTED_REGIONS

    if region not in SUPPORTED_REGIONS:
        raise ValueError(f"'{region}' is not a region. Use a two-letter ISO 3166 code, like GB, DE or HK.")
    return region


def _check_file(name: str) -> str:
    if not name or "\0" in name or PurePath(name).is_absolute() or ".." in PurePath(name).parts:
        raise ValueError("this is not a file in the workspace. Give its path from pawl.yaml, like words/clients.txt.")
    return name


_Word = Annotated[str, BeforeValidator(lambda word: str(word) if type(word) is int else word)]


class CustomPattern(Definition):
    """A regular expression for further values to mask that have a fixed shape, such as staff numbers."""

    kind: Kind
    """The kind of data, which names the placeholder: `staff_id` gives `[STAFF_ID_1]`. It may be a
    built-in kind."""
    pattern: Annotated[str, AfterValidator(_check_pattern)]
    """A regular expression in RE2's syntax, which has no lookarounds or backreferences. It must not
    match the empty string. Bound open-ended repeats such as `a*b|a`, which cost a scan for every
    match."""
    group: int | str = 0
    """The number or name of the regular expression's group to mask. By default, the whole match."""

    @property
    def group_number(self) -> int:
        if isinstance(self.group, int):
            return self.group
        return int(compile_pattern(self.pattern).groupindex.get(self.group, -1))

    @model_validator(mode="after")
    def _has_the_group(self) -> Self:
        if not 0 <= self.group_number <= compile_pattern(self.pattern).groups:
            raise FieldError(f"the pattern has no group {self.group!r}. Put the part to mask in brackets.", "group")
        return self


class WordList(Definition):
    """A list of values to mask, such as clients or projects."""

    kind: Kind
    """The kind of data, which names the placeholder. It may be a built-in kind."""
    words: Annotated[tuple[_Word, ...], OneOrMany] = ()
    """The words or phrases to mask. Case, character width and spacing are ignored.

    Only whole words match: `Acme` is not found in `Acmeville`.
    """
    file: Annotated[str, AfterValidator(_check_file)] | None = None
    """A file in the workspace with a phrase to mask on each line or, for CSV and TSV, in each cell."""

    @model_validator(mode="after")
    def _lists_something(self) -> Self:
        if not self.words and not self.file:
            raise ValueError("this list is empty. Give it 'words' or a 'file'.")
        return self


class PresidioSettings(Definition):
    """The model that finds names in free text. It needs the extra `presidio`, and `pawl masking download`."""

    model: Annotated[str, Field(min_length=1)] | None = None
    """The folder with the model that finds names, as filled by `pawl masking download --to`.

    By default, the model in Pawl's Python environment is used.
    """
    threads: Annotated[int, Field(ge=1, le=64)] | None = None
    """How many CPU cores the model that finds names may use. By default half of them, and at most 4."""
    kinds: Annotated[tuple[Annotated[Literal["name", "address"], Lower], ...], OneOrMany, Field(min_length=1)] = (
        "name",
        "address",
    )
    """Which of `name` and `address` tools and users get only with permission, unless `masking.restrict` is set.

    The model finds only names, and runs only if `name` is listed.
    """


class Masking(Definition):
    """What is detected and masked besides the built-in kinds of data."""

    regions: Annotated[tuple[Annotated[str, Upper, AfterValidator(_check_region)], ...], OneOrMany] = ()
    """Countries, as two-letter codes, whose phone numbers are found without a country code. They
    are tried before China and North America: a number that fits two countries can otherwise get the
    wrong code."""
    patterns: tuple[CustomPattern, ...] = ()
    """Patterns for values of a fixed shape, such as staff numbers."""
    words: tuple[WordList, ...] = ()
    """Lists of values to mask, such as clients or projects."""
    presidio: Annotated[
        PresidioSettings | None,
        BeforeValidator(
            lambda value: ({} if value else None) if isinstance(value, bool) else value,
            json_schema_input_type=PresidioSettings | bool | None,
        ),
    ] = None
    """The model that finds names in free text. `true` turns it on with its defaults."""
    restrict: Annotated[tuple[Annotated[Literal["name", "address"], Lower], ...] | None, OneOrMany] = None
    """Which of `name` and `address` need permission to unmask, as other kinds of personal data do.

    A tool then gets them only under `reveal`, and a user sees them only with a role that reveals them. By default, this
    covers the kinds under `presidio`, and the single values that `patterns`, `words` or a `result.mask` covers. Adding
    a kind applies from the next call of every run, and removing one only to new runs.
    """

    @property
    def kinds(self) -> tuple[str, ...]:
        """Return every kind of data that a detector with these settings can report."""
        own = [entry.kind for entries in (self.patterns, self.words) for entry in entries]
        return tuple(dict.fromkeys((*BUILT_IN_KINDS, *own)))
