"""What to try once the environment is there: the imports to check, and the first command."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from conda_gpuenv.models.findings import printable, redact
from conda_gpuenv.models.spec import ProjectImport
from conda_gpuenv.project.instructions import Instructions
from conda_gpuenv.project.outline import Outline
from conda_gpuenv.project.own_builds import extensions_of
from conda_gpuenv.project.reach import Entry, Reach
from conda_gpuenv.project.source_code import Import, Need
from conda_gpuenv.project.tree import join, parent


def imports_to_check(
    outline: Outline, reach: Reach, entries: Sequence[Entry], built: Sequence[str]
) -> tuple[ProjectImport, ...]:
    """Each statement once, where it first stands."""
    checks = [check for entry in entries for check in _checks(reach, entry)]
    checks += [check for folder in built for check in _checks_of_build(outline, reach, folder)]
    first: dict[object, ProjectImport] = {}
    for check in checks:
        first.setdefault((check.statement, check.folders), check)
    return tuple(first.values())


def _checks(reach: Reach, entry: Entry) -> Iterator[ProjectImport]:
    """The script's own imports, without the script. A package is imported itself."""
    package = parent(entry.file).removeprefix(entry.folder).strip("/").split("/")
    folders = (entry.folder, *entry.search_path)
    imports = [each for each in entry.imports if each.need is Need.ALWAYS]
    if entry.file.endswith("/__init__.py"):
        imports.append(Import(".".join(package), (), Need.ALWAYS, 1))
    for each in imports:
        module = each.module.lstrip(".")
        if dots := len(each.module) - len(module):
            module = ".".join(filter(None, (*package[: len(package) - dots + 1], module)))
        if module and module != "__future__":
            statement = f"from {module} import {', '.join(each.names)}" if each.names else f"import {module}"
            yield ProjectImport(statement, f"{entry.file}:{each.line}", (*folders, *reach.added_roots(entry)))


def _checks_of_build(outline: Outline, reach: Reach, folder: str) -> Iterator[ProjectImport]:
    """Many a setup.py swallows its compiler's failure."""
    before = "".join(
        f"{module}, " for module in ("torch",) if module in outline.tree.text(join(folder, "setup.py"))
    )
    for module in extensions_of(outline.tree, folder):
        yield ProjectImport(f"import {before}{module}", join(folder, "setup.py"), ("", folder))


def first_command(instructions: Instructions) -> str:
    steps = [step for step in instructions.of("run") if not step.line.file.endswith(".sh")]
    for step in sorted(
        steps, key=lambda step: (step.line.is_optional, step.line.is_installing and "test" in step.value)
    )[:1]:
        command = re.sub(r"^(?:\S*[$>]\s+)|\s+#.*", "", " ".join(step.line.text.split()))
        return printable(
            redact(f"cd {step.folder} && {command}" if step.folder and "cd " not in command else command)
        )
    return ""
