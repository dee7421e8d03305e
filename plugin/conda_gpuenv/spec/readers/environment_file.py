"""Read environment.yml: conda's own keys and the `gpuenv:` key become one spec's tables."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from conda_gpuenv.models.findings import Code, Finding, Refusal, warning
from conda_gpuenv.spec.fields import as_list, canonical_key
from conda_gpuenv.spec.merging import settings_of, tables_of
from conda_gpuenv.spec.problems import MAX_FINDINGS, BadValue, choices, closest, invalid, quoted
from conda_gpuenv.spec.readers.file_contents import FileContents
from conda_gpuenv.spec.readers.pip_files import PipRequirements
from conda_gpuenv.spec.requirements import parse_conda
from conda_gpuenv.spec.schema import SpecFile, require_distinct, validate
from conda_gpuenv.spec.yaml_documents import parse_yaml

_KEYS = ("name", "channels", "dependencies", "variables", "gpuenv", "prefix", "platforms", "category")


def read_environment_file(text: str, path: Path, *, allow_reserved: bool = False) -> FileContents:
    """Raises Refusal for a fault in the file as a whole. A bad dependency is returned as an error."""
    document = _top_level(text, path)
    conda, pip, errors = _dependencies(document.get("dependencies"), path)
    # conda expands $NAME in a channel as well as ${NAME}.
    sources = validate({"sources": {"channels": document.get("channels")}}, path)["sources"]
    listed = sources.get("channels", [])
    channels = [re.sub(r"\$(\w+)", r"${\1}", channel) for channel in listed if channel != "nodefaults"]
    own = {
        "name": document.get("name"),
        "variables": document.get("variables") or None,
        "dependencies": {"conda": conda, **pip.tables()["dependencies"]},
        "sources": {"channels": channels, **pip.sources},
    }
    unknown = [_unknown_key(key, path) for key in document if key not in _KEYS][:MAX_FINDINGS]
    gpuenv = validate(document.get("gpuenv"), path, under=("gpuenv",), allow_reserved=allow_reserved)
    own = validate(own, path, allow_reserved=allow_reserved)
    return FileContents(
        "environment",
        tables=tables_of([*settings_of(own, ""), *settings_of(gpuenv, "")]),
        adds_channels=bool(channels) and "nodefaults" not in listed,
        findings=(*errors, *pip.errors, *unknown, *pip.warnings()),
        is_ours="gpuenv" in document,
        hashes=pip.hashes,
    )


def _top_level(text: str, path: Path) -> dict[str, Any]:
    document = parse_yaml(text, path)
    if document is None:
        raise invalid(path, "it is empty", "Check that this is the right file.")
    if not isinstance(document, dict):
        cure = "If it lists pip's requirements, give it a name that ends in .txt."
        raise invalid(path, "it has none of the keys of an environment.yml", cure)
    try:
        require_distinct(list(document), canonical_key)
    except BadValue as error:
        raise Refusal(error.at(path)) from None
    document = {canonical_key(key): value for key, value in document.items()}
    # Going on without these would build an environment with no GPU limits at all.
    for key in document.keys() - _KEYS:
        if key in SpecFile.known_keys() and key != "description":
            raise invalid(f"{path}: {key}", "this key belongs under `gpuenv:`", "Indent it there.")
        if "gpuenv" not in document and closest(key[:20], _KEYS) == "gpuenv":
            raise invalid(f"{path}: {key}", "this key is unknown", choices(key, _KEYS))
    return document


def _unknown_key(key: str, path: Path) -> Finding:
    return warning(Code.INVALID_SPEC, f"{path}: the key {quoted(key)} is left out.", choices(key, _KEYS))


def _dependencies(entries: Any, path: Path) -> tuple[list[str], PipRequirements, list[Finding]]:
    conda, pip, errors = [], PipRequirements(path.parent), []
    for number, entry in enumerate(as_list(entries)):
        where = f"{path}: dependencies[{number}]"
        try:
            if isinstance(entry, str):
                parse_conda(entry)
                conda.append(entry)
            else:
                for index, line in enumerate(_pip_lines(entry)):
                    pip.add_line(line, f"{where}.pip[{index}]", path.parent)
        except BadValue as error:
            errors.append(error.at(where))
    return conda, pip, errors


def _pip_lines(entry: Any) -> list[str]:
    if not isinstance(entry, dict) or [canonical_key(key) for key in entry] != ["pip"]:
        cure = "Write `- numpy=1.26` for conda, and list pip's packages under `- pip:`."
        raise BadValue("this is neither a conda requirement nor the pip section", cure)
    lines: list[str] = as_list(*entry.values())
    if not all(isinstance(line, str) for line in lines):
        raise BadValue("each pip entry must be text", "Put quotes around one that holds `: `.")
    return lines
