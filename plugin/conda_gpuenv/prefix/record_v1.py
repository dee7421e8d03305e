"""Format 1 of the record, key by key. It is released: no key may change its name or meaning.

conda's own commands read the record through our hook, and importing pydantic would slow each of them.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.catalog.libraries import components
from conda_gpuenv.models.machine import Capability, Gpu, Machine

if TYPE_CHECKING:
    from conda_gpuenv.prefix.record import Record

FORMAT = 1

_TEXT = r"[^\0\ud800-\udfff]*"
_LINE = r"[^\0\n\r\ud800-\udfff]+"
_VERSION = r"[0-9][\w.+!-]*"
# Pins are copied to conda-meta/pinned, where one that conda cannot parse would stop its commands.
_PARTS = r"[0-9A-Za-z]+(?:[._-][0-9A-Za-z]+)*"
_RELEASE = rf"(?:[0-9]+!)?{_PARTS}(?:\+[0-9A-Za-z]+(?:\.[0-9A-Za-z]+)*)?"
_LIMIT = rf"(?:(?:[<>=!]=|[<>=])?{_RELEASE}(?:\.?\*)?|~={_RELEASE}|\*)"
PIN = rf"\w[\w.+-]*(?: {_LIMIT}(?:[,|]{_LIMIT})*(?: [\w.+*]+)?)?"


@dataclass(frozen=True)
class _OrNull:
    form: Any


@dataclass(frozen=True)
class _ByName:
    """An object with any keys that match the pattern `key`."""

    key: str
    form: Any


_BUILD = {"version": _VERSION, "source": "conda|pypi|vendor"}
_TARGET = {
    "name": _LINE,
    "platform": r"[a-z]+-\w+",
    "driver": _OrNull(_VERSION),
    "glibc": _OrNull(r"[0-9]+\.[0-9][\w.]*"),
    "gpus": [r"[0-9]+\.[0-9]+"],
}


def _document_form() -> dict[str, Any]:
    """Every key, in the order of the file. A string is a pattern, and `[form]` a list of that form."""
    return {
        "format": int,
        "target": _OrNull(_TARGET),
        "cuda": _OrNull(_VERSION),
        "cudnn": _OrNull(_VERSION),
        "cpu": bool,
        "frameworks": _ByName("|".join(map(re.escape, frameworks())), _BUILD),
        "components": ["|".join(map(re.escape, components()))],
        "variables": _ByName(r"(?a)[A-Za-z_]\w*", _TEXT),
        "pins": [PIN],
        "requested": [_LINE],
        "pip": _ByName(_LINE, _TEXT),
    }


def dump(record: Record) -> dict[str, Any]:
    """Return the document. A key that needs no conversion is the record's attribute of that name."""
    converted: dict[str, Any] = {
        "format": FORMAT,
        "variables": dict(record.variables),
        "pip": dict(record.pip),
    }
    converted["frameworks"] = {
        name: {key: build[key] for key in _BUILD} for name, build in record.frameworks.items()
    }
    if machine := record.target:
        gpus = [f"{major}.{minor}" for major, minor in machine.capabilities]
        converted["target"] = {key: getattr(machine, key) for key in _TARGET} | {"gpus": gpus}
    return {key: converted[key] if key in converted else getattr(record, key) for key in _document_form()}


def load(data: Any) -> dict[str, Any]:
    """Return the arguments for a Record. Raises ValueError, naming the key that is wrong."""
    if not isinstance(data, dict):
        raise ValueError("it is not a JSON object")
    document: dict[str, Any] = _checked(data, _document_form(), "")
    if document.pop("format") != FORMAT:
        raise ValueError("format is not valid")
    if target := document["target"]:
        target["gpus"] = tuple(Gpu(Capability.parse(text)) for text in target["gpus"])
        document["target"] = Machine(**target)
    return document


def _checked(value: Any, form: Any, where: str) -> Any:
    """Return `value` without unknown keys, and lists as tuples. Raises ValueError unless it fits `form`."""
    match form, value:
        case _OrNull(inner), _:
            return None if value is None else _checked(value, inner, where)
        case _ByName(key, inner), dict():
            return _checked(value, {_checked(name, key, where): inner for name in value}, where)
        case dict(), dict():
            places = {key: f"{where}.{key}".lstrip(".") for key in form}
            if missing := [places[key] for key in form if key not in value]:
                raise ValueError(f"{missing[0]} is missing")
            return {key: _checked(value[key], form[key], places[key]) for key in form}
        case [inner], list():
            return tuple(_checked(item, inner, where) for item in value)
        case str(), str() if re.fullmatch(form, value):
            return value
        case type(), _ if type(value) is form:
            return value
    raise ValueError(f"{where} cannot be {value!r:.80}")
