"""Import packages in the environment's own Python, and name the packages behind each failure."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.doctor.gpu_packages import InstalledGpuPackage
from conda_gpuenv.doctor.loading.shell import Shell
from conda_gpuenv.doctor.run.blame import machine_hint, shows_unfit_binary, system_hint, wants_gpu
from conda_gpuenv.doctor.run.modules import modules_of
from conda_gpuenv.doctor.run.selftest import child_variables, describe_status, run_python, with_output
from conda_gpuenv.machine.targets import current_machine
from conda_gpuenv.machine.visible import visible_entries
from conda_gpuenv.models.findings import Code, Finding, Severity, note, printable
from conda_gpuenv.prefix.environment import Environment, InstalledPackage, requirement_name

_RUNNER = Path(__file__).with_name("import_runner.py")
_INSTALLERS = ("python", "pip", "setuptools", "wheel")
_HOMES = ("HOME", "USERPROFILE", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")
_START_SECONDS = 10
_LONGEST_ERROR = 600


@dataclass(frozen=True, kw_only=True)
class ImportFailure(Finding):
    """A package that cannot be imported. Packages go by the names under which pip or conda installed them."""

    package: str
    error: str  # the exception, or how the process died
    # The owners of the traceback's files, innermost last, then that of the module which lacks the name.
    culprits: tuple[str, ...] = ()
    missing_module: str | None = None
    lacking: tuple[str, ...] = ()  # a module that is there, and the name or submodule that it lacks
    place: str = ""  # the file and line in a project that led to it


@dataclass(frozen=True)
class _Failed:
    package: InstalledPackage
    answer: Mapping[str, Any]  # the runner's; empty where the process died
    status: int | None
    output: str


def check_imports(
    environment: Environment,
    shell: Shell,
    names: Iterable[str],
    gpu_packages: Mapping[InstalledGpuPackage, bool],
    time_limit: float,
    probed: set[str],
) -> Iterator[Finding]:
    """Import `gpu_packages` and `names`. The only error is an unfit binary in a package that maps to True.

    `probed` gains the modules and distributions that the imports look for.
    """
    required = [one.package for one, is_required in gpu_packages.items() if is_required]
    wanted = {one.package: _gpu_modules(one, environment) for one in gpu_packages}
    for name in names:
        package = _installed(name, environment)
        if package and package not in wanted and name not in _INSTALLERS:
            wanted[package] = modules_of(package, environment)
    wanted = {package: modules for package, modules in wanted.items() if modules}
    if not wanted or environment.python is None or environment.is_windows != (os.name == "nt"):
        return
    for failed in _import_all(environment.python, wanted, shell, time_limit, probed):
        title = f"{failed.package.name} {failed.package.version}"
        has_gpu = bool(current_machine().machine.gpus) and visible_entries(shell.variables) != []
        if not failed.answer and (failed.status is None or "Timeout (" in failed.output):
            message = f"The import of {title} was not checked: it took more than {time_limit:g} seconds."
            yield note(message, "A first import can be slow, and some wait for the network.")
        elif not has_gpu and wants_gpu(failed.output):
            yield note(f"The import of {title} was not checked: it needs a GPU.")
        else:
            is_error = failed.package in required and shows_unfit_binary(failed.output)
            yield _explained(failed, environment, Severity.ERROR if is_error else Severity.WARNING)


def _installed(name: str, environment: Environment) -> InstalledPackage | None:
    normal = canonicalize_name(name)
    found = environment.wheels.get(normal) or environment.conda_packages.get(name)
    return found or environment.distributions.get(normal)


def _gpu_modules(installed: InstalledGpuPackage, environment: Environment) -> list[str]:
    """A bare extension module finds its framework's libraries only once they are loaded."""
    modules = modules_of(installed.package, environment)
    framework = frameworks().get((installed.build and installed.build.framework) or "")
    if modules and framework and framework in environment.frameworks:
        return [framework.modules[0], *modules]
    return modules


@contextmanager
def importing_variables(shell: Shell) -> Iterator[tuple[dict[str, str], Path]]:
    """With a scratch folder for a home, since many imports write settings and caches."""
    with (
        child_variables(shell) as variables,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
    ):
        yield variables | dict.fromkeys(_HOMES, folder), Path(folder)


def error_in(answer: Mapping[str, Any]) -> str:
    return printable(" ".join(answer.get("error", "").split()))[:_LONGEST_ERROR]


def _import_all(
    python: Path,
    wanted: Mapping[InstalledPackage, list[str]],
    shell: Shell,
    time_limit: float,
    probed: set[str],
) -> Iterator[_Failed]:
    """One process imports package after package, and a new one takes over after each failure.

    At first a helper imports those that need no framework. Only its successes count.
    """
    left, runner = list(wanted), _RUNNER.read_text(encoding="utf-8")
    aside = [package for package in left if not _loads_a_framework(package, wanted[package])]
    # On Windows nothing would stop the helper of a process that has crashed.
    if aside == left or os.cpu_count() == 1 or os.name == "nt":
        aside = []
    with importing_variables(shell) as (variables, folder):

        def command(packages: list[InstalledPackage], role: str) -> list[str | Path]:
            (folder / role).write_text("")
            modules = json.dumps([wanted[package] for package in packages])
            return [python, "-c", runner, modules, str(time_limit), folder / role, folder / f"{role}.names"]

        def answers(role: str) -> list[Any]:
            return [json.loads(line) for line in (folder / role).read_text().split("\n")[:-1]]

        while left:
            left = [package for package in left if package not in aside]
            arguments = [*command(left, "main"), *(command(aside, "helper") if aside else ())]
            status, output = run_python(arguments, variables, time_limit * len(left) + _START_SECONDS)
            lines = answers("main")
            passed = lines.count(None)
            del left[:passed]
            # An earlier import may be the cause, so a failure counts only at the start of a process.
            if left and (not passed or status is None or "Timeout (" in output):
                yield _Failed(left.pop(0), (lines and lines[-1]) or {}, status, output)
            if aside:  # without its names it was cut off, and has not said what its imports looked for
                passed = answers("helper").count(None) if (folder / "helper.names").exists() else 0
                left, aside = left + aside[passed:], []
        probed.update(name for listing in folder.glob("*.names") for name in listing.read_text().split())


def _loads_a_framework(package: InstalledPackage, modules: list[str]) -> bool:
    needed = {requirement_name(line) for line in package.requires if "extra" not in line}
    return any(
        each.modules[0] in modules or not needed.isdisjoint([*each.distributions, *each.conda_names])
        for each in frameworks().values()
    )


def _explained(failed: _Failed, environment: Environment, severity: Severity) -> ImportFailure:
    package, missing = failed.package, failed.answer.get("missing")
    error = error_in(failed.answer)
    message = f"{package.name} {package.version} cannot be imported: {error}"
    if not failed.answer:
        error = f"Python {describe_status(failed.status or 0)}."
        message = with_output(message + error, failed.output)
    culprits = owners_of(failed.answer.get("files", ()), environment)
    pair = [f"{each.name} {each.version}" for each in [package, *culprits][-2:]]
    code = Code.PYTHON_DEPENDENCY
    if hint := machine_hint(failed.output) or system_hint(failed.output):
        code = Code.RUN_FAILED
    elif missing and "." not in missing:
        hint = f"{pair[-1]} imports {missing}, which is not installed. Add the package that provides it."
    elif len(set(pair)) == 2:
        hint = f"{pair[0]} probably does not fit {pair[1]}. Take releases of about the same date."
    else:
        code, hint = Code.RUN_FAILED, f"Try another release of {package.name}."
    return ImportFailure(
        Code.RUN_FAILED if severity is Severity.ERROR else code,
        message,
        hint,
        severity,
        package=package.name,
        error=error,
        culprits=tuple(each.name for each in culprits),
        missing_module=missing,
        lacking=tuple(failed.answer.get("lacking", ())),
    )


def owners_of(files: Iterable[str], environment: Environment) -> list[InstalledPackage]:
    """The packages that own `files`, each at the place of its last one. Python's own files do not count."""
    site, found = environment.site_packages, dict[InstalledPackage, None]()
    for file in map(Path, files):
        if site and file.is_absolute() and (real := file.parent.resolve()).is_relative_to(site.resolve()):
            for owner in environment.owners(site / real.relative_to(site.resolve()) / file.name)[-1:]:
                found.pop(owner, None)
                found[owner] = None
    return list(found)
