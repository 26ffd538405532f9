"""Conversion between runtime objects and the JSON values and arrays that a schema describes."""

from collections.abc import Callable, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, get_args, get_origin

import msgspec
import numpy as np

Tensor = np.ndarray


class Record(msgspec.Struct, forbid_unknown_fields=True):
    """The schema of one JSON object. The records of a union need a `tag`."""


class Binding(NamedTuple):
    """The conversion between a record and a runtime object. An unbound record decodes to a dict."""

    build: Callable[..., Any]  # takes the fields as keywords; in a union, the runtime class
    extract: Callable[[Any], Any] | None = None  # returns the fields, if they are not attributes


Bindings = Mapping[type[Record], Binding]


def encode(value: Any, schema: Any, bindings: Bindings) -> Any:
    """Return the fields of `value` that `schema` lists, under their keys in the file."""
    if value is None:
        return None
    if isinstance(schema, UnionType):
        return encode(value, _select_member(value, schema, bindings), bindings)
    if get_origin(schema) in (list, tuple) and _holds_records(schema):
        return [encode(item, get_args(schema)[0], bindings) for item in value]
    if get_origin(schema) is dict:
        return {key: encode(item, get_args(schema)[1], bindings) for key, item in value.items()}
    if not _is_record(schema):
        return value
    if schema in bindings and (extract := bindings[schema].extract):
        value = extract(value)
    get_field = value.__getitem__ if isinstance(value, dict) else value.__getattribute__
    config = schema.__struct_config__
    return ({config.tag_field: config.tag} if config.tag else {}) | {
        field.encode_name: encode(get_field(field.name), field.type, bindings)
        for field in _list_fields(schema)
    }


def decode(data: Any, schema: Any, bindings: Bindings) -> Any:
    """The inverse of `encode`. Raise msgspec.ValidationError if `data` does not fit `schema`."""
    return _build_value(msgspec.convert(data, schema, dec_hook=lambda _, value: value), bindings)


def _select_member(value: Any, union: UnionType, bindings: Bindings) -> Any:
    """Return X of `X | None`, or else the record of `union` bound to the type of `value`."""
    members = [member for member in get_args(union) if member is not NoneType]
    if len(members) == 1 or not _is_record(members[0]):
        return members[0]
    for member in members:
        if bindings[member].build is type(value):
            return member
    raise TypeError(f"{type(value).__name__} has no record in {union}.")


def _build_value(value: Any, bindings: Bindings) -> Any:
    if isinstance(value, Record):
        fields = _build_value(msgspec.structs.asdict(value), bindings)
        return bindings[type(value)].build(**fields) if type(value) in bindings else fields
    if isinstance(value, dict):
        return {key: _build_value(item, bindings) for key, item in value.items()}
    if isinstance(value, list | tuple) and value and isinstance(value[0], Record):
        return type(value)(_build_value(item, bindings) for item in value)
    return value


@cache
def _list_fields(schema: type[Record]) -> tuple[msgspec.structs.FieldInfo, ...]:
    return msgspec.structs.fields(schema)


def _is_record(schema: Any) -> bool:
    return isinstance(schema, type) and issubclass(schema, Record)


def _holds_records(schema: Any) -> bool:
    item_schema = get_args(schema)[0]
    members = get_args(item_schema) if isinstance(item_schema, UnionType) else [item_schema]
    return any(map(_is_record, members))
