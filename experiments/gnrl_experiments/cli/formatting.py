"""Formatting of a command's result as JSON or text, and of its messages."""

import sys
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json
from tabulate import tabulate


def format_json(content: Mapping[str, Any]) -> str:
    """Return `content` as strict JSON, with null for NaN and infinity."""
    return to_json(content, indent=2, inf_nan_mode="null").decode()


def format_text(result: Mapping[str, Any]) -> str:
    """Return `result` as text: a line per plain value, a table per list of mappings, and then `notes`."""
    fields = []
    blocks = []
    for name, value in result.items():
        if isinstance(value, list) and value and isinstance(value[0], Mapping):
            rows = [{key: _format_value(item) for key, item in row.items()} for row in value]
            blocks.append(tabulate(rows, "keys", disable_numparse=True))
        elif name == "notes":
            blocks.append("\n".join(map(_format_value, value)))
        elif value or not isinstance(value, list | dict):
            fields.append((name, _format_value(value)))
    header = tabulate(fields, tablefmt="plain", disable_numparse=True)
    return "\n\n".join(filter(None, [header, *blocks]))


def format_flag(field_name: str) -> str:
    """Return the command-line flag of an options field, such as `--max-rate` for `max_rate`."""
    return f"--{field_name.replace('_', '-')}"


def escape_control_characters(text: str) -> str:
    """Escape unprintable characters, so that a name from a user's file cannot send terminal commands."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def print_message(message: str) -> None:
    """Print a status or error message as one line on stderr."""
    print(f"gnrl: {escape_control_characters(message)}", file=sys.stderr)


def _format_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{_format_value(name)}: {_format_value(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_value, value))
    if isinstance(value, float):
        return f"{value:.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.3g}"
    return "" if value is None else escape_control_characters(str(value))
