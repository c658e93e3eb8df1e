"""Selection of columns by name, and of the elements of list-valued columns by index or label."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

SUBSCRIPT = re.compile(r"(?P<key>.+)\[(?P<subscript>[^\[\]]+)\]", re.DOTALL)
"""Matches `KEY[SUBSCRIPT]`."""
INDEX_RANGE = re.compile(r"(?P<index>\d+)|(?P<start>\d*):(?P<stop>\d*)")
"""Matches the subscripts `INDEX` and `START:STOP`. Any other subscript is a label."""
MAX_JOINTS = 100
"""Limit on the number of position, velocity or control columns."""
MAX_LISTED_NAMES = 40
"""Number of names that an error message lists."""


@dataclass(frozen=True)
class Selector:
    """`KEY`, `KEY[INDEX]`, `KEY[START:STOP]` or `KEY[LABEL]`."""

    key: str
    subscript: str | None = None

    def includes(self, index: int, label: str | None) -> bool:
        """Return whether the element at `index`, which is named `label`, is selected."""
        if self.subscript is None or self.subscript == label:
            return True
        bounds = INDEX_RANGE.fullmatch(self.subscript)
        if not bounds:
            return False
        if bounds["index"]:
            return index == int(bounds["index"])
        return int(bounds["start"] or 0) <= index < int(bounds["stop"] or index + 1)

    def select_indices(self, source: str, width: int, labels: Sequence[str] = ()) -> list[int]:
        """Return the selected indices of a list of `width` elements, which have `labels` or none.

        Raises:
            ValueError: The subscript is out of range, or it selects more than `MAX_JOINTS` elements.
        """
        text = self.key if self.subscript is None else f"{self.key}[{self.subscript}]"
        bounds = INDEX_RANGE.fullmatch(self.subscript or "")
        indices = [i for i in range(width) if self.includes(i, labels[i] if labels else None)]
        if not indices or (bounds and int(bounds["stop"] or 0) > width):
            listing = f", which are {format_names(labels)}" if labels else ""
            raise ValueError(
                f"{source}: {text!r} is not within the {width} columns of {self.key!r}{listing}."
            )
        if len(indices) > MAX_JOINTS:
            raise ValueError(
                f"{source}: {text!r} has {len(indices)} columns, over the limit of {MAX_JOINTS}. "
                "Time must be the first axis."
            )
        return indices


def parse_selector(text: str) -> Selector:
    """Split `text` into a key and an optional subscript."""
    match = SUBSCRIPT.fullmatch(text)
    return Selector(match["key"], match["subscript"]) if match else Selector(text)


def find_selected_column(text: str, available_names: Sequence[str], location: str) -> tuple[int, Selector]:
    """Return the index of the column that `text` names, and its selector.

    A column may itself have a name such as `q[0]`, which takes precedence over an element of `q`.

    Raises:
        ValueError: No column or several columns match. The message starts with `location`.
    """
    normalized_names = set(map(normalize_name, available_names))
    selector = parse_selector(text)
    if normalize_name(text) in normalized_names or normalize_name(selector.key) not in normalized_names:
        selector = Selector(text)
    return find_column(selector.key, available_names, location), selector


def find_wildcard_labels(pattern: str, names: Sequence[str]) -> list[str]:
    """Return the text that the `*` in `pattern` matches in each of `names`, or ["*"] if there is none."""
    expression = re.escape(pattern).replace(r"\*", "(.*)", 1)
    matches = filter(None, (re.fullmatch(expression, name, re.IGNORECASE) for name in names))
    return [match[1] for match in matches if match.groups()] or ["*"]


def normalize_name(name: str) -> str:
    """Return `name` case-folded, with composed accents and with its whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def format_names(names: Sequence[str]) -> str:
    """Return the first `MAX_LISTED_NAMES` of `names`, for an error message."""
    listing = ", ".join(repr(name[:60]) for name in names[:MAX_LISTED_NAMES])
    return f"{listing}, ..." if len(names) > MAX_LISTED_NAMES else listing


def find_column(name: str, available_names: Sequence[str], location: str, noun: str = "column") -> int:
    """Return the index of `name`. Case matters only where it distinguishes columns, as in `q` and `Q`.

    Raises:
        ValueError: No name or several names match. The message starts with `location` and refers to `noun`.
    """
    normalized_name = normalize_name(name)
    matches = [i for i, other in enumerate(available_names) if normalize_name(other) == normalized_name]
    matches = [index for index in matches if available_names[index].strip() == name] or matches
    if len(matches) > 1:
        raise ValueError(f"{location}: {len(matches)} {noun}s are named {name!r}. Give each a unique name.")
    if not matches:
        listing = format_names(available_names) or f"no {noun}s"
        raise ValueError(f"{location}: there is no {noun} {name!r}. It has: {listing}.")
    return matches[0]


def group_by_prefix(
    selectors: Sequence[str], location: str, noun: str, available_names: Sequence[str]
) -> dict[str, list[str]]:
    """Split selectors `PREFIX:COLUMN`, and return the columns of each prefix, which names a `noun`.

    Raises:
        ValueError: A selector has no prefix. The message lists `available_names`.
    """
    groups: dict[str, list[str]] = {}
    for selector in selectors:
        if ":" not in parse_selector(selector).key:
            raise ValueError(
                f"{location}: {selector!r} names no {noun}. Write each column as {noun.upper()}:COLUMN. "
                f"Its {noun}s are: {format_names(available_names) or 'none'}."
            )
        prefix, _, column = selector.partition(":")
        groups.setdefault(prefix, []).append(column)
    return groups
