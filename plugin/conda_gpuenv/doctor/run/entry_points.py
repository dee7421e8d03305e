"""Import what a project's entry points import, and say where and why that fails."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from conda_gpuenv.doctor.loading.shell import Shell
from conda_gpuenv.doctor.run.blame import machine_hint, system_hint, wants_gpu
from conda_gpuenv.doctor.run.imports import ImportFailure, error_in, importing_variables, owners_of
from conda_gpuenv.doctor.run.selftest import describe_status, run_python
from conda_gpuenv.models.findings import Code, Severity, printable
from conda_gpuenv.models.spec import ProjectImport, Survey
from conda_gpuenv.prefix.environment import Environment, InstalledPackage
from conda_gpuenv.prefix.record import read_record

_RUNNER = Path(__file__).with_name("entry_runner.py")
_SECONDS, _COMPILING_SECONDS = 120, 1200  # for one statement
_WANTS_NETWORK = re.compile(
    r"URLError|ConnectionError|ProxyError|gaierror|OfflineMode|Network is unreachable"
)


def check_entry_points(prefix: Path, survey: Survey) -> list[ImportFailure]:
    """One failure for each cause, however many statements lead to it."""
    environment = Environment.existing(prefix)
    if environment.python is None or environment.is_windows != (os.name == "nt"):
        return []
    seconds = _COMPILING_SECONDS if (prefix / "bin" / "nvcc").exists() else _SECONDS
    groups: dict[tuple[str, ...], list[ProjectImport]] = {}
    for each in survey.imports:
        groups.setdefault(each.folders, []).append(each)
    failures: dict[str, ImportFailure] = {}
    with importing_variables(Shell(environment, read_record(prefix), inherit=False)) as (variables, scratch):
        for folders, imports in groups.items():
            paths = [str(survey.root / folder) for folder in folders]
            for failed, answer in _run(environment.python, paths, imports, variables, scratch, seconds):
                if answer["error"] not in failures:
                    failures[answer["error"]] = _explained(failed, answer, survey.root, environment)
    return list(failures.values())


def _run(
    python: Path,
    folders: list[str],
    imports: list[ProjectImport],
    variables: dict[str, str],
    scratch: Path,
    seconds: int,
) -> Iterator[tuple[ProjectImport, Mapping[str, Any]]]:
    """A new process takes over where one dies. After one has hung, the rest are not waited for."""
    job, answers, runner = scratch / "job", scratch / "answers", _RUNNER.read_text(encoding="utf-8")
    while imports:
        job.write_text(json.dumps([folders, [each.statement for each in imports]]))
        answers.write_text("")
        command: list[str | Path] = [
            python,
            "-c",
            runner,
            _RUNNER.with_name("import_runner.py"),
            job,
            str(seconds),
            answers,
        ]
        status, output = run_python(command, variables, 3 * seconds)
        lines = [json.loads(line) for line in answers.read_text().split("\n")[:-1]]
        yield from ((each, answer) for each, answer in zip(imports, lines, strict=False) if answer)
        imports, has_hung = imports[len(lines) :], status is None or "Timeout (" in output
        if imports:
            error = (
                f"It took more than {seconds} seconds."
                if has_hung
                else f"Python {describe_status(status or 0)}."
            )
            yield imports.pop(0), {"error": error, "output": output}
        if has_hung:
            return


def _explained(
    failed: ProjectImport, answer: Mapping[str, Any], root: Path, environment: Environment
) -> ImportFailure:
    frames = zip(map(Path, answer.get("files", ())), answer.get("lines", ()), strict=False)
    own = [
        (file, line)
        for file, line in frames
        if file.is_relative_to(root) and not file.is_relative_to(environment.prefix)
    ]
    place, statement, misled = failed.source, failed.statement, ""
    for file, line in own[-1:]:
        with suppress(OSError, IndexError):
            lines = file.read_text(encoding="utf-8", errors="replace").split("\n")[:line]
            name = file.relative_to(root).as_posix()
            place, statement, misled = f"{name}:{line}", lines[line - 1].strip(), _version_test(lines, name)
    culprits, error = owners_of(answer.get("files", ()), environment), error_in(answer)
    return ImportFailure(
        Code.PYTHON_DEPENDENCY,
        printable(f"{place}: `{statement[:120]}` fails: ") + error,
        (answer.get("lacking") and misled) or _hint(answer, place, statement, culprits, environment),
        Severity.WARNING,
        package=culprits[0].name if culprits else place.rpartition(":")[0] or place,
        error=error,
        culprits=tuple(each.name for each in culprits),
        missing_module=answer.get("missing"),
        lacking=tuple(answer.get("lacking", ())),
        place=place,
    )


def _version_test(lines: list[str], file: str) -> str:
    """A hint, if the last of the lines runs only under a test of a version."""
    indent = len(lines[-1]) - len(lines[-1].lstrip())
    for number, line in reversed(list(enumerate(lines, 1))):
        if line.strip() and len(line) - len(line.lstrip()) < indent:
            is_test = re.match(r"\s*(?:el)?if .*version", line, re.I)
            hint = f"The test at {file}:{number} takes the installed version for another. Make it false."
            return hint if is_test else ""
    return ""


def _hint(
    answer: Mapping[str, Any],
    place: str,
    statement: str,
    culprits: Sequence[InstalledPackage],
    environment: Environment,
) -> str:
    output, missing, lacking = answer["output"], answer.get("missing"), answer.get("lacking")
    titles = [f"{each.name} {each.version}" for each in culprits]
    if wants_gpu(output):
        return "It needs a GPU as soon as it is imported, so it may well work on a machine that has one."
    if _WANTS_NETWORK.search(output):
        return "It wants the network, which the check goes without. It may well work when you run it."
    if hint := machine_hint(output) or system_hint(output):
        return hint
    if missing and "." not in missing:
        return f"If you know which package holds {missing}, add it with --with."
    if lacking and len(culprits) == 1:
        module, name = lacking
        wanted = (
            re.findall(r"import\s+\(?(\w+)", statement)[0]
            if missing and statement.startswith("from")
            else name
        )
        if home := _new_home(culprits[0], module, wanted, environment):
            return f"{titles[0]} defines {wanted} in {home}. In {place}, write `from {home} import {wanted}`."
        return f"{titles[0]} has no {module}.{name}. Change {place} to do without it."
    if len(titles) > 1:
        return f"{titles[-2]} probably does not fit {titles[-1]}. Take releases of about the same date."
    return (
        f"Try another release of {titles[0]}, or change {place}."
        if titles
        else f"Change {place}, or build what it needs."
    )


def _new_home(package: InstalledPackage, module: str, name: str, environment: Environment) -> str | None:
    """The package's module that defines the name: a public one if there is any, and near the old one."""
    definition = re.compile(rf"^(?:(?:def|class) {re.escape(name)}\b|{re.escape(name)} *=)".encode(), re.M)
    found = []
    for file in (package.root / file for file in package.files if file.endswith(".py")):
        with suppress(OSError, ValueError):
            if environment.site_packages and definition.search(file.read_bytes()):
                parts = file.relative_to(environment.site_packages).with_suffix("").parts
                found.append(".".join(parts).removesuffix(".__init__"))
    return min(
        found,
        key=lambda home: ("._" in home, -len({*home.split(".")} & {*module.split(".")}), len(home)),
        default=None,
    )
