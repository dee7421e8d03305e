"""The user's pins: `pinned_packages` in conda's configuration, and their lines in conda-meta/pinned."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from conda.base.context import Context
from conda.exceptions import CondaError
from conda.models.channel import Channel
from conda.models.match_spec import MatchSpec
from ruamel.yaml.error import YAMLError

from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.models.plan import CondaPackage, Preferences, spec_name
from conda_gpuenv.prefix.environment import Environment, InstalledPackage
from conda_gpuenv.prefix.pins import PINNED, users_pins

_KEY = "pinned_packages"


@dataclass(frozen=True)
class UserPin:
    line: str  # as the user wrote it
    place: str
    limit: str  # for the solver


def allows(spec: MatchSpec, package: InstalledPackage | CondaPackage) -> bool:
    build, channel = spec.get_raw_value("build") or "*", spec.get_exact_value("channel")
    origin = package.channel if isinstance(package, CondaPackage) else package.conda_record.get("channel")
    if channel and Channel(channel).canonical_name != Channel(origin).canonical_name:
        return False
    return (not spec.version or spec.version.match(package.version)) and fnmatchcase(package.build, build)


def _configured(prefix: Path | None) -> list[tuple[str, str]]:
    where = "conda's configuration"
    try:
        # conda's global context has read the .condarc of the active environment, not that of `prefix`.
        settings = Context(argparse_args=Namespace(prefix=str(prefix or os.devnull)))
        sources = [str(source) for source, keys in settings.raw_data.items() if _KEY in keys]
        where = " or ".join("CONDA_PINNED_PACKAGES" if s == "envvars" else f"{_KEY} of {s}" for s in sources)
        return [(line, where) for line in settings.pinned_packages]
    except (CondaError, YAMLError) as error:
        raise Refusal.of(Code.INVALID_FILE, str(error).strip(), "Correct that file.") from None
    except AttributeError:  # conda's answer to a mapping
        raise Refusal.of(Code.INVALID_FILE, f"{where} is not a list.", "Make it a list of specs.") from None


def read_pins(prefix: Path | None = None) -> list[UserPin]:
    """Return the pins that bind the environment at `prefix`, or else a new one."""
    lines, pins = _configured(prefix), []
    if prefix:
        lines += [(line, str(prefix / PINNED)) for line in users_pins(prefix)]
    installed = Environment(prefix).conda_packages if prefix else {}
    for line, place in lines:
        try:
            spec = MatchSpec(line)
        except (CondaError, ValueError):
            message = f"{place}: {line!r} is not a match spec."
            raise Refusal.of(Code.INVALID_FILE, message, "Correct or remove that line.") from None
        version, build = spec.get_raw_value("version"), spec.get_raw_value("build")
        if spec.is_name_only_spec and spec.name in installed:  # conda then holds it where it is
            version = f"=={installed[spec.name].version}"
        channel = spec.get_exact_value("channel")
        name = f"{Channel(channel).canonical_name}::{spec.name}" if channel else spec.name
        pins.append(UserPin(line, place, f"{name} {version or '*'} {build or '*'}"))
    return pins


def require_pins_met(packages: Iterable[CondaPackage], pins: Iterable[UserPin]) -> None:
    planned = {package.name: package for package in packages}
    for pin in pins:
        package = planned.get(spec_name(pin.limit))
        if package and not allows(MatchSpec(pin.limit), package):
            needed = f"{package.name} {package.version}" + f" from {package.channel}" * ("::" in pin.limit)
            message = f'The plan needs {needed}, and you have pinned "{pin.line}".'
            raise Refusal.of(Code.UNSATISFIABLE, message, f"Change that line in {pin.place}, or the spec.")


def within_pins(held: Preferences, pins: Iterable[UserPin]) -> Preferences:
    """Let go of the versions that a pin forbids: libsolv does not hold what it keeps to constraints."""
    conda = dict(held.conda)
    for spec in (MatchSpec(pin.limit) for pin in pins):
        if spec.name in conda and not allows(spec, CondaPackage(spec.name, *conda[spec.name], 0, "", "", "")):
            del conda[spec.name]
    return replace(held, conda=conda)
