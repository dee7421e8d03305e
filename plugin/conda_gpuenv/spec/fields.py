"""The kinds of value that a spec holds: what each accepts, and the form that it is brought to."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, get_args

from packaging.utils import canonicalize_name
from pydantic import AfterValidator, BeforeValidator, ValidationInfo, WithJsonSchema

from conda_gpuenv.catalog.classify import split_version
from conda_gpuenv.catalog.frameworks import framework_named, frameworks
from conda_gpuenv.catalog.libraries import components
from conda_gpuenv.catalog.packages import vendors
from conda_gpuenv.models.machine import PLATFORMS
from conda_gpuenv.models.spec import BuildMode, SourceChoice
from conda_gpuenv.runtime.variables import why_reserved
from conda_gpuenv.spec import ranges
from conda_gpuenv.spec.problems import BadValue, choices, quoted
from conda_gpuenv.spec.requirements import is_url, parse_conda, parse_limit, parse_pip, with_short_editable

_MAX_LINE = 4096
SWITCH_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True, eq=False)
class AlsoAllows:
    """Adds a short form to a field's JSON Schema."""

    schema: dict[str, Any]

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: Any) -> dict[str, Any]:
        return {"anyOf": [self.schema, handler(core_schema)]}


def canonical_key(key: str) -> str:
    """Also undoes the full-width letters and digits that a Chinese input method types."""
    return unicodedata.normalize("NFKC", key).strip().lower().replace("_", "-")


def _literal_text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | None):
        raise BadValue("this must be one piece of text", "Put it in quotes.")
    text = "" if value is None else str(value)
    if "\ufffd" in text:
        raise BadValue(f"{quoted(text)} is not in UTF-8 or UTF-16", "Save the file as UTF-8.")
    if "\0" in text:
        raise BadValue(f"{quoted(text)} holds a NUL character", "Remove it.")
    return text


def _line(value: Any) -> str:
    text = _literal_text(value).strip()
    if not text:
        raise BadValue("this is empty", "Give it a value, or remove it.")
    if len(text) > _MAX_LINE or re.search(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]", text):
        cure = f"Keep it to one line of at most {_MAX_LINE} characters, with no control character."
        raise BadValue(f"{quoted(text)} is not one short line", cure)
    return text


def _line_read_by(read: Callable[[str], str]) -> BeforeValidator:
    return BeforeValidator(lambda value: read(_line(value)))


def _range_read_by(read: Callable[[str], str]) -> BeforeValidator:
    return _line_read_by(lambda text: read(canonical_key(text)))


def _checked_by(parse: Callable[[str], object]) -> BeforeValidator:
    def check(text: str) -> str:
        parse(text)
        return text

    return _line_read_by(check)


def _one_of(kind: str, known: Iterable[str], **aliases: str) -> BeforeValidator:
    def choose(text: str) -> str:
        name = aliases.get(text.lower(), canonical_key(text))
        if name not in known:
            raise BadValue(f"{quoted(text)} is not a known {kind}", choices(name, known))
        return name

    return _line_read_by(choose)


def _matching(pattern: str, kind: str, cure: str) -> BeforeValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise BadValue(f"{quoted(text)} is not {kind}", cure)
        return text

    return _line_read_by(check)


def _enum(names: Iterable[str]) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "enum": list(names)})


def _framework(name: str) -> str:
    if framework := framework_named(canonical_key(name)):
        return framework.name
    cure = f"{choices(name, frameworks())} Other packages go under [dependencies]."
    raise BadValue(f"{quoted(name)} is not a known framework", cure)


def _gpu_version(text: str) -> str:
    if "+cpu" in text:
        raise BadValue(f"{quoted(text)} names a CPU build", "Remove `+cpu`. `create --cpu` installs one.")
    ranges.version_range(split_version(text)[0])
    return text


def _index(text: str) -> str:
    if not (is_url(text) or text.startswith(("${", ".", "/"))):
        raise BadValue(f"{quoted(text)} is not a URL", "Start it with https://.")
    return text


def _day(value: Any) -> str:
    try:
        return date.fromisoformat(str(value).strip()).isoformat()
    except ValueError:
        raise BadValue(f"{quoted(str(value))} is not a date", "Write it as 2023-06-30.") from None


def _switch(value: Any) -> bool:
    if str(value).lower() not in SWITCH_WORDS:
        raise BadValue("this must be true or false", "Write it without quotes.")
    return SWITCH_WORDS[str(value).lower()]


def _pip_requirement(text: str) -> str:
    text = with_short_editable(text)
    parse_pip(text)
    return text


def _not_reserved(name: str, info: ValidationInfo) -> str:
    if (reason := why_reserved(name)) and not (info.context or {}).get("allow_reserved"):
        raise BadValue(*reason)
    return name


def as_list(value: Any) -> Any:
    """One value stands for a list of one, and YAML's empty items are dropped."""
    return [item for item in (value if isinstance(value, list) else [value]) if item is not None]


_VENDOR_KEYS = list(vendors())
_FRAMEWORK_NAMES = [name for known in frameworks().values() for name in (known.name, *known.aliases)]
_TEXT_OR_NUMBER = WithJsonSchema({"type": ["string", "number"]})

ONE_OR_MANY = BeforeValidator(as_list)

Line = Annotated[str, BeforeValidator(_line)]
NumberOrLine = Annotated[Line, _TEXT_OR_NUMBER]
Text = Annotated[
    str, BeforeValidator(_literal_text), WithJsonSchema({"type": ["string", "number", "boolean"]})
]
Day = Annotated[str, BeforeValidator(_day), WithJsonSchema({"type": "string", "format": "date"})]
Switch = Annotated[bool, BeforeValidator(_switch)]
Url = Annotated[str, _line_read_by(_index)]

PythonRange = Annotated[str, _range_read_by(ranges.python_range), _TEXT_OR_NUMBER]
CudaRange = Annotated[str, _range_read_by(ranges.cuda_range), _TEXT_OR_NUMBER]
CudnnRange = Annotated[str, _range_read_by(ranges.cudnn_range), _TEXT_OR_NUMBER]
# May still end in a build tag: the spec as a whole turns that into a CUDA limit.
FrameworkRange = Annotated[str, _range_read_by(_gpu_version), _TEXT_OR_NUMBER]

FrameworkName = Annotated[str, _line_read_by(_framework), _enum(_FRAMEWORK_NAMES)]
Source = Annotated[str, _one_of("source", get_args(SourceChoice), pip="pypi"), _enum(get_args(SourceChoice))]
Mode = Annotated[str, _one_of("mode", get_args(BuildMode)), _enum(get_args(BuildMode))]
Component = Annotated[str, _one_of("component", components()), _enum(components())]
Platform = Annotated[str, _one_of("platform", PLATFORMS), _enum(PLATFORMS)]
VendorKey = Annotated[str, _one_of("vendor", _VENDOR_KEYS, torch="pytorch", paddlepaddle="paddle")]
VariableName = Annotated[
    str,
    _matching(r"[A-Za-z_][A-Za-z0-9_]*", "a variable's name", "Use letters, digits and _ only."),
    AfterValidator(_not_reserved),
]
Name = Annotated[
    str,
    _matching(r"[\w.-]+|:all:", "a package's name", "Give the name alone."),
    AfterValidator(lambda name: canonicalize_name(name)),
]
CondaSpec = Annotated[str, _checked_by(parse_conda)]
PipLimit = Annotated[str, _checked_by(parse_limit)]
PipSpec = Annotated[str, _line_read_by(_pip_requirement)]
