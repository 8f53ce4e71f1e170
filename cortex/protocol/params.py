"""Frozen, validated parameters: one definition serves Python, TOML and checkpoints."""

import dataclasses
import os
import typing
from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any, ClassVar, Self, dataclass_transform, get_args

import msgspec
import numpy as np

from cortex.errors import ArgumentTypeError, ConfigError, UnknownNameError, prefix_errors

PositiveInt = Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]
NonNegativeInt = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
UnitInterval = Annotated[float, msgspec.Meta(ge=0, le=1)]


@dataclass_transform(frozen_default=True)
class Params:
    """Subclasses are frozen dataclasses whose values are validated against their annotations."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True)(cls)

    def __new__(cls, *args: Any, **values: Any) -> Self:
        _check_keys(cls, values)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, annotation in _get_annotations(type(self)).items():
            value, default = getattr(self, name), self.__dataclass_fields__[name].default
            if isinstance(value, Mapping) and isinstance(default, Params):
                value = _merge_tables(default.to_table(), value)
            object.__setattr__(self, name, validate_argument(name, value, annotation))
        self.check()

    def check(self) -> None:
        """Raise `ConfigError` if values that are each valid are inconsistent with one another."""

    @classmethod
    def from_table(cls, table: object) -> Self:
        """Build an instance from `table`, a dict of plain values such as a TOML table."""
        values = validate_argument("the table", table, dict[str, Any])
        _check_keys(cls, values)  # first, because a misspelt key also causes a missing one
        for field in dataclasses.fields(cls):
            is_required = field.default is field.default_factory is dataclasses.MISSING
            if is_required and field.name not in values:
                raise ConfigError(f'the key "{field.name}" is missing')
        return cls(**values)

    def to_table(self) -> dict[str, Any]:
        """Return the dict that `from_table` reads, without the keys that are None by default."""
        table = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                table[field.name] = _to_table_value(value)
        return table


def validate_argument(name: str, value: Any, annotation: Any) -> Any:
    """Return `value` converted to the type `annotation`, or raise an error that names it."""
    type_arguments = get_args(annotation)
    is_optional = type(None) in type_arguments
    if value is not None and is_optional and _is_params_class(type_arguments[0]):
        return None if value == "none" else validate_argument(name, value, type_arguments[0])
    if _is_params_class(annotation):
        with prefix_errors(name):
            return value if isinstance(value, annotation) else annotation.from_table(value)
    if typing.get_origin(annotation) is tuple and _is_params_class(type_arguments[0]):
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(validate_argument(name, item, type_arguments[0]) for item in items)
    try:
        return msgspec.convert(_to_builtin(value), annotation)
    except msgspec.ValidationError as error:
        if is_optional and isinstance(value, str) and value.lower() == "none":
            return None  # TOML has no null
        error_class = ArgumentTypeError if ", got `" in str(error) else ConfigError
        rule = str(error).partition(" - at ")[0].replace("`", "")
        raise error_class(f"{name} cannot be {value!r:.60}: {rule[0].lower()}{rule[1:]}") from None


def _merge_tables(defaults: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `defaults` with `changes`, at any depth: a partial table changes only its keys."""
    merged = dict(defaults)
    for key, value in changes.items():
        is_nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _merge_tables(merged[key], value) if is_nested else value
    return merged


def _check_keys(params_class: type[Params], values: Mapping[str, Any]) -> None:
    known_keys = _get_annotations(params_class)
    for key in values:
        if key not in known_keys:
            raise UnknownNameError("key", key, known_keys)


def _is_params_class(annotation: Any) -> bool:
    is_plain_class = isinstance(annotation, type) and not get_args(annotation)
    return is_plain_class and issubclass(annotation, Params)


def _resolve_annotations(params_class: type[Params]) -> Mapping[str, Any]:
    annotations = typing.get_type_hints(params_class, include_extras=True)
    return {field.name: annotations[field.name] for field in dataclasses.fields(params_class)}


_get_annotations: Callable[[Any], Mapping[str, Any]] = cache(_resolve_annotations)


def _to_builtin(value: Any) -> Any:
    """Convert NumPy values, ranges and paths to the builtin types that msgspec validates."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_to_builtin(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _to_table_value(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_to_table_value(item) for item in value]
    return value.to_table() if isinstance(value, Params) else value
