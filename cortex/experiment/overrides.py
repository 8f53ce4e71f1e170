"""Command-line overrides of an experiment file's keys: --set and --vary."""

import tomllib
from contextlib import suppress
from typing import Any

from cortex.errors import ConfigError, UnknownNameError

type Override = tuple[str, Any]  # a dotted key and its new value


def parse_override(text: str) -> Override:
    """Parse KEY=VALUE. A value that is not valid TOML is taken as a string."""
    key, value_text = _split_assignment(text)
    return key, _parse_value(value_text)


def parse_choices(text: str) -> tuple[str, list[Any]]:
    """Parse KEY=A,B,C into the key and its values, each as in `parse_override`."""
    key, values_text = _split_assignment(text)
    values = _parse_value(f"[{values_text}]")
    if isinstance(values, list):
        return key, values
    return key, [_parse_value(item.strip()) for item in values_text.split(",")]


def apply_override(table: Any, dotted_key: str, value: Any) -> None:
    """Set `dotted_key` in place.

    In an array of tables, a key component selects the entry of that name, or all entries if "*".
    """
    component, _, remainder = dotted_key.partition(".")
    if isinstance(table, list) and remainder and all(isinstance(entry, dict) for entry in table):
        for entry in _select_entries(table, component):
            apply_override(entry, remainder, value)
    elif not isinstance(table, dict):
        raise ConfigError(f'cannot set "{dotted_key}" in {table!r:.40}, which is not a table')
    elif remainder:
        apply_override(table.setdefault(component, {}), remainder, value)
    else:
        table[component] = value


def _select_entries(entries: list[dict[str, Any]], name: str) -> list[dict[str, Any]]:
    if name == "*":
        return entries
    # A [[record]] entry has no name and is identified by its level.
    entries_by_name = {str(entry.get("name", entry.get("level"))): entry for entry in entries}
    if name not in entries_by_name:
        raise UnknownNameError("name", name, entries_by_name)
    return [entries_by_name[name]]


def _split_assignment(text: str) -> tuple[str, str]:
    key, separator, value_text = text.partition("=")
    if not key.strip() or not separator:
        raise ConfigError(f"{text!r} is not of the form KEY=VALUE")
    return key.strip(), value_text.strip()


def _parse_value(text: str) -> Any:
    for candidate in (text, text.lower()):  # lower case accepts Python's True and False
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(f"value = {candidate}")["value"]
    return text
