"""The tables of a spec file. Validation, its messages and the JSON Schema all come from here."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WrapValidator,
    model_validator,
)

from conda_gpuenv.catalog.frameworks import framework_named
from conda_gpuenv.models.findings import Finding, Refusal
from conda_gpuenv.spec import fields, ranges
from conda_gpuenv.spec.fields import ONE_OR_MANY, AlsoAllows, canonical_key
from conda_gpuenv.spec.problems import MAX_FINDINGS, BadValue, choices, closest, quoted

_ONE_TEXT = AlsoAllows({"type": "string"})
_ONE_VERSION = AlsoAllows({"type": ["string", "number"]})


def require_distinct(keys: Sequence[str], identity: Callable[[str], object]) -> None:
    seen: dict[object, str] = {}
    for key in keys:
        if (first := seen.setdefault(identity(key), key)) != key:
            raise BadValue(f"{quoted(first)} and {quoted(key)} mean the same", "Keep one of the two.")


def _key(description: str) -> Any:
    """An optional key. Only those that the file sets are kept, so the default is never seen."""
    return Field(None, description=description, json_schema_extra=_without_default)


def _without_default(schema: dict[str, Any]) -> None:
    schema.pop("default", None)


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", alias_generator=canonical_key, defer_build=True)
    short_for: ClassVar[str | None] = None  # the key that a lone value stands for

    @model_validator(mode="before")
    @classmethod
    def _with_canonical_keys(cls, table: Any) -> Any:
        if table is None:
            return {}
        if not isinstance(table, dict):
            return {cls.short_for: table} if cls.short_for and not isinstance(table, list) else table
        require_distinct(list(table), canonical_key)
        known = cls.known_keys()
        spelled = {canonical_key(key): value for key, value in table.items()}
        return {key: value for key, value in spelled.items() if value is not None or key not in known}

    @classmethod
    def known_keys(cls) -> list[str]:
        return [canonical_key(name) for name in cls.model_fields]


class FrameworkTable(_Table):
    short_for = "version"

    version: fields.FrameworkRange = _key('"*", a series such as "2.6", or a PEP 440 range.')
    source: fields.Source = _key("Where the build may come from.")


class Cuda(_Table):
    short_for = "version"

    version: fields.CudaRange = _key('A series such as "11.8" or "12", or a range.')
    cudnn: fields.CudnnRange = _key('A series such as "8", or a range.')
    components: Annotated[list[fields.Component], ONE_OR_MANY] = _key("Libraries and tools to add.")
    compat: fields.Switch = _key("Run a later CUDA on a data-centre card's older driver.")


class Dependencies(_Table):
    conda: Annotated[list[fields.CondaSpec], ONE_OR_MANY] = _key("conda match specs.")
    pip: Annotated[list[fields.PipSpec], ONE_OR_MANY] = _key('Requirements, URLs, paths and "-e PATH".')
    constraints: Annotated[list[fields.PipLimit], ONE_OR_MANY] = _key("Limits that install nothing.")
    overrides: Annotated[list[fields.PipLimit], ONE_OR_MANY] = _key("Replace what pip packages declare.")


def _switch_or_mirrors(value: Any, read_mirrors: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return read_mirrors(value)
    if str(value).lower() not in fields.SWITCH_WORDS:
        raise BadValue("this must be true, false or a table of mirrors", 'For one: { pytorch = "URL" }.')
    return fields.SWITCH_WORDS[str(value).lower()]


class Sources(_Table):
    channels: Annotated[list[fields.Line], ONE_OR_MANY] = _key("conda channels, the preferred one first.")
    index_url: fields.Url = _key("Replaces pip's index.")
    extra_index_urls: Annotated[list[fields.Url], ONE_OR_MANY] = _key("Further pip indexes.")
    find_links: Annotated[list[fields.Line], ONE_OR_MANY] = _key("Folders or pages that list wheels.")
    no_index: fields.Switch = _key("Take wheels from find-links alone.")
    no_binary: Annotated[list[fields.Name], ONE_OR_MANY] = _key("pip packages to build from source.")
    only_binary: Annotated[list[fields.Name], ONE_OR_MANY] = _key('pip packages never to build, or ":all:".')
    only_links: Annotated[list[fields.Name], ONE_OR_MANY] = _key(
        "pip packages to take from find-links alone."
    )
    prereleases: fields.Switch = _key("Allow pre-releases of pip packages, as pip's --pre does.")
    vendor_indexes: Annotated[
        dict[fields.VendorKey, fields.Url], WrapValidator(_switch_or_mirrors), AlsoAllows({"type": "boolean"})
    ] = _key("Whether to consult PyTorch's and Paddle's own indexes, or a table of their mirrors.")


class Target(_Table):
    gpus: Annotated[list[fields.NumberOrLine], ONE_OR_MANY] = _key("Card names or compute capabilities.")
    driver: fields.NumberOrLine = _key('The NVIDIA driver\'s version; "535" is enough.')
    platform: fields.Platform = _key("Default: this machine's.")
    glibc: fields.NumberOrLine = _key("Default: this machine's.")
    cpu: fields.Switch = _key("true for a machine without an NVIDIA card, which gets CPU builds.")


class Build(_Table):
    short_for = "path"

    path: fields.Line = _key("The folder. Default: the spec's own.")
    mode: fields.Mode = _key("in-place runs `setup.py build_ext --inplace`. Default: wheel.")
    optional: fields.Switch = _key("Whether its failure is only a warning.")


def _framework_table(value: Any) -> Any:
    """A list of names, each with an optional range ("torch>=2"), stands for the table."""
    if not isinstance(value, dict):
        pairs = [re.findall(r"([\w-]*)(.*)", str(item), re.S)[0] for item in fields.as_list(value)]
        if not all(name for name, _ in pairs):
            raise BadValue("this must be a table", 'For example: torch = "*".')
        value = {name: wanted or ranges.ANY for name, wanted in pairs}
    require_distinct(list(value), lambda name: framework_named(canonical_key(name)) or name)
    return value


class SpecFile(_Table):
    """A conda gpuenv spec or recipe. Every key is optional."""

    name: fields.Line = _key("The environment's name, unless -n or -p gives one.")
    description: fields.Line = _key("One line, shown by `conda gpuenv recipe list`.")
    extends: Annotated[list[fields.Line], ONE_OR_MANY, _ONE_TEXT] = _key("Recipes, by name, path or URL.")
    python: fields.PythonRange = _key("Default: the newest that the plan allows.")
    as_of: fields.Day = _key("Prefer the releases of this day.")
    frameworks: Annotated[
        dict[fields.FrameworkName, Annotated[FrameworkTable, _ONE_VERSION]], BeforeValidator(_framework_table)
    ] = _key("GPU builds to install. The first has first pick of its version.")
    cuda: Annotated[Cuda, _ONE_VERSION] = _key("Limits on the choice; enough by itself, with no framework.")
    dependencies: Dependencies = _key("Other packages.")
    builds: dict[fields.Line, Annotated[Build, _ONE_TEXT]] = _key(
        "Folders to build, by their package's name, without what they depend on."
    )
    sources: Sources = _key("Default: your conda and pip configuration.")
    variables: dict[fields.VariableName, fields.Text] = _key("Set on activation, as literal text.")
    targets: dict[fields.Line, Target] = _key("Machines other than this one, by name.")


_TABLES: dict[str, type[_Table]] = {
    "frameworks": FrameworkTable,
    "cuda": Cuda,
    "dependencies": Dependencies,
    "builds": Build,
    "sources": Sources,
    "targets": Target,
}
_NAMED = ("frameworks", "builds", "targets")  # these hold one table for each name


def json_schema() -> dict[str, Any]:
    """For editors. It has the canonical spellings only."""
    schema = SpecFile.model_json_schema()
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "conda gpuenv spec"}


def validate(
    document: Any, where: object, under: tuple[str, ...] = (), *, allow_reserved: bool = False
) -> dict[str, Any]:
    """The keys that `document` sets, in canonical form. `under` is its place in the file.

    `allow_reserved` lets through the variables that cannot be set, for a caller that leaves them out itself.
    """
    try:
        spec = SpecFile.model_validate(document, context={"allow_reserved": allow_reserved})
    except ValidationError as failure:
        found = failure.errors(include_url=False)[:MAX_FINDINGS]
        raise Refusal(*(_finding(error, where, under) for error in found)) from None
    # The serializer expects only mirrors under vendor-indexes, and would warn about a switch.
    return spec.model_dump(by_alias=True, exclude_unset=True, warnings=False)


def _finding(error: Any, where: object, under: tuple[str, ...]) -> Finding:
    path = [part for part in error["loc"] if part != "[key]"]
    cause: BadValue | None = error.get("ctx", {}).get("error")
    if error["type"] == "extra_forbidden":
        cause = BadValue("this key is unknown", _cure_for_key(path))
    elif not isinstance(cause, BadValue):
        cause = BadValue("this must be a table", _cure_for_table(path))
    place = "".join(_steps([*under, *path])).lstrip(".")
    return cause.at(f"{where}: {place}" if place else where)


def _steps(path: Sequence[str | int]) -> Iterator[str]:
    for part in path:
        if isinstance(part, int):
            yield f"[{part}]"
        else:
            yield f".{part}" if re.fullmatch(r"[\w-]{1,80}", part) else f".{quoted(part)}"


def _heading(table: str) -> str:
    return f"[{table}.NAME]" if table in _NAMED else f"[{table}]"


def _cure_for_key(path: Sequence[str]) -> str:
    key, table = path[-1], _TABLES[path[0]] if len(path) > 1 else SpecFile
    if len(path) > 1 and key in SpecFile.known_keys():
        return f"`{key}` belongs at the top level: in TOML, before the first [table]."
    if framework_named(key):
        return f"`{key}` belongs under [frameworks]."
    homes = [name for name, other in _TABLES.items() if key in other.known_keys()]
    if homes and not (closest(key, table.known_keys()) or "").startswith(key):
        return f"`{key}` belongs under {' or '.join(map(_heading, homes))}."
    return choices(key, table.known_keys())


def _cure_for_table(path: Sequence[str]) -> str:
    if path and path[0] == "variables":
        return 'Under [variables], write NAME = "value".'
    if path:
        return f"{_heading(path[0])} has the keys {', '.join(_TABLES[path[0]].known_keys())}."
    return f"A spec has the keys {', '.join(SpecFile.known_keys())}."
