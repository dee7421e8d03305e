"""Put a folder's sources together, in the order in which they count."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from conda_gpuenv.models.findings import Severity, errors, note, printable, redact
from conda_gpuenv.models.spec import Inference, ProjectImport, ReadOptions, Survey
from conda_gpuenv.project import author, needs, repository
from conda_gpuenv.project.choosing import Choice, choose
from conda_gpuenv.project.instructions import Instructions, read_instructions
from conda_gpuenv.project.listed import OwnPackage, merge_file, note_named, package_contents, read_package
from conda_gpuenv.project.outline import Outline, read_line
from conda_gpuenv.project.own_builds import add_builds, compiles, extensions_of
from conda_gpuenv.project.reach import Entry, Reach
from conda_gpuenv.project.source_code import Import, Need
from conda_gpuenv.project.stated import add_stated, host_of
from conda_gpuenv.project.tree import Tree, join, parent
from conda_gpuenv.spec.convert.draft import SpecDraft
from conda_gpuenv.spec.convert.indexes import convert_sources
from conda_gpuenv.spec.documents import read_text
from conda_gpuenv.spec.merging import PIP, settings_of
from conda_gpuenv.spec.problems import invalid
from conda_gpuenv.spec.readers.file_contents import FileContents
from conda_gpuenv.spec.readers.kinds import read_contents, require_no_extras
from conda_gpuenv.spec.requirements import split_marker
from conda_gpuenv.wording import listed


def survey(folder: Path, options: ReadOptions, text: str | None) -> tuple[Path, FileContents]:
    """Return the leading file, which need not exist, and the merged contents."""
    tree = Tree(folder)
    instructions = read_instructions(tree)
    choice = choose(tree, instructions)
    if choice.homes != [""]:
        instructions = read_instructions(tree, choice.homes)
        choice = choose(tree, instructions)
    packages = [read_package(tree, home) for home in choice.packages]
    if choice.lists and not options.groups:  # a pyproject.toml may hold nothing but groups
        packages = [p for p in packages if p.name or not p.groups or not p.file.endswith(".toml")]
    files = [*choice.lists, *(package.file for package in packages)]
    leading = next(iter(files), "requirements.txt")
    if not packages:
        require_no_extras(options, folder)
    outline = Outline(tree, parent(leading))
    is_edited = {leading: text}
    parts = [_merge_list(outline, file, options, is_edited.get(file)) for file in choice.lists]
    for package in packages:
        asked = _with_told_extras(outline, instructions, package, options)
        parts.append(_merge_package(outline, package, asked, is_edited.get(package.file), choice))
    given = [line for text in options.with_packages if (line := read_line(PIP, text))]
    for line in given:
        outline.note_listed(PIP, line)
    for home in dict.fromkeys((*choice.homes, "")):
        author.keep_python(outline, home)
        author.keep_locked(outline, home, {line.name for line in given})

    found = Survey(tree.root, repository.project_day(tree.root, files))
    lists_packages = any(setting.key[0] != "sources" for setting in outline.settings) or bool(packages)
    if options.adapt or not lists_packages:
        found = _infer(outline, instructions, choice, packages, found)
    if not (lists_packages or outline.inferred or found.imports or given):
        cure = "Name the file itself. `conda gpuenv init` starts a spec."
        raise invalid(
            folder, "it holds no list of packages, no install instructions and no Python code", cure
        )
    taken = (
        listed([str(folder / file) for file in files])
        if files
        else f"the instructions and the code in {tree.root}"
    )
    first = parts[0] if parts else FileContents("requirements", {})
    return folder / leading, replace(
        first,
        tables=outline.tables(),
        findings=(note(f"Read {taken}."), *outline.findings),
        hashes={key: hashes for part in parts for key, hashes in part.hashes.items()},
        project=next((part.project for part in parts if part.project), None),
        names_folder=True,
        inferred=tuple(each for each in outline.inferred if not (options.python and each.name == "python")),
        survey=found,
    )


def _merge_list(outline: Outline, file: str, options: ReadOptions, text: str | None) -> FileContents:
    path = outline.tree.root / file
    contents = read_contents(
        read_text(path) if text is None else text, path, ReadOptions(), allow_reserved=options.adapt
    )
    if options.adapt and errors(contents.findings):  # the imports will tell whether such a line is missed
        contents = replace(
            contents,
            findings=tuple(
                replace(f, severity=Severity.WARNING) if f.is_error else f for f in contents.findings
            ),
        )
    merge_file(outline, file, contents)
    return contents


def _with_told_extras(
    outline: Outline, instructions: Instructions, package: OwnPackage, options: ReadOptions
) -> ReadOptions:
    """The extras on the first line that installs the package. Later lines are for some users only."""
    offered = set(map(canonicalize_name, package.extras))
    steps = [
        step for step in instructions.of("extra") if step.is_firm and canonicalize_name(step.value) in offered
    ]
    steps = [
        step for step in steps if step.value in ("all", "full") or not needs.NOT_FOR_USERS.search(step.value)
    ]
    if options.extras or not options.adapt:
        return options
    first = [
        step.line for step in instructions.of("folder") if step.is_firm and step.value == package.folder
    ][:1]
    told = [step for step in steps if step.line in first]
    for step in told:
        outline.infer(
            f"{package.name}[{step.value}]", "The instructions install this extra.", step.line.source
        )
    return replace(options, extras=tuple(step.value for step in told))


def _merge_package(
    outline: Outline, package: OwnPackage, options: ReadOptions, text: str | None, choice: Choice
) -> FileContents:
    """Its dependencies are listed apart from its build if they can be, so that `--adapt` can move them."""
    tree, path = outline.tree, outline.tree.root / package.file
    lines = [
        s for s, folder in outline.folders() if folder == package.folder and not split_marker(s.value)[1]
    ]
    if not options.adapt and not package.file.endswith(".toml") and (lines or not choice.lists):
        contents = read_contents("", path, options)  # its build has the last word
        if not lines:
            merge_file(outline, package.file, contents)
        return contents
    extras = [extra for line in lines for extra in re.findall(r"[\w-]+", line.value.partition("[")[2])]
    extras = [extra for extra in extras if extra in package.extras]
    # A setup.py that cannot be read mostly opens the very file that has been read.
    is_covered = bool(
        choice.lists and package.name and not package.is_listed and not package.file.endswith(".toml")
    )
    package = replace(package, is_listed=package.is_listed or is_covered)
    contents = package_contents(tree, package, replace(options, extras=(*options.extras, *extras)), text)
    if contents.project:
        outline.settings = [setting for setting in outline.settings if setting not in lines]
    merge_file(outline, package.file, contents)
    is_alone = not (options.adapt or choice.lists)
    if not contents.project or (is_alone and path.parent == outline.folder):
        return contents
    if options.adapt or lines or not compiles(tree, package.folder):
        outline.build(
            contents.project,
            package.folder,
            "editable",
            optional=not is_alone and (options.adapt or not lines),
        )
        if options.adapt and compiles(tree, package.folder):
            outline.infer(
                contents.project, "Its compiled modules are built.", join(package.folder, "setup.py")
            )
    return replace(contents, project=None)


def _infer(
    outline: Outline,
    instructions: Instructions,
    choice: Choice,
    packages: Sequence[OwnPackage],
    found: Survey,
) -> Survey:
    tree = outline.tree
    for path in repository.missing_submodules(tree):
        message = f"The submodule {path} is not checked out, so what it needs is not known yet."
        outline.findings.append(
            note(message, "`create --adapt` checks it out, and so does `git submodule update --init`.")
        )
    _leave_vendors_to_the_plan(outline)
    note_named(outline, packages, choice.passed_over)
    hosts = repository.own_hosts(tree) | {
        host for s in outline.settings if (host := host_of(str(s.value))) is not None
    }
    names = (tree.root.name, *(package.name for package in packages))
    own = set(map(canonicalize_name, names))
    add_stated(outline, instructions, own, hosts)

    installed = [
        *(step.value for step in instructions.of("folder")),
        *(path for _, path in outline.folders()),
    ]
    reach = Reach(tree, choice.homes, [*choice.packages, *installed])
    entries = reach.entries(
        instructions, [module for package in packages for module in package.commands], own
    )
    reach.follow(entries)
    if (kept := needs.without_strays(entries, reach, outline)) != entries:
        reach.follow(entries := kept)
    needed = add_builds(outline, reach, instructions, packages)
    needs.add_frameworks(outline, reach, instructions)
    needs.supply_imports(outline, reach, packages)

    checks = [check for entry in entries for check in _checks(reach, entry)]
    checks += [check for folder in needed for check in _checks_of_build(outline, reach, folder)]
    named = (Inference(name, "", each.source, each.line) for name, each in outline.named.items())
    return replace(
        found,
        imports=tuple({(c.statement, c.folders): c for c in reversed(checks)}.values())[::-1],
        named=tuple(named),
        command=_first_command(instructions),
    )


def _leave_vendors_to_the_plan(outline: Outline) -> None:
    """A vendor's index for the author's CUDA says which that was. The plan asks the one that fits."""
    draft, given = SpecDraft(), outline.tables().get("sources", {})
    sources = convert_sources(draft, given)
    if sources.get("vendor-indexes") is True and "vendor-indexes" not in given:
        del sources["vendor-indexes"]  # your configuration decides
    others = [setting for setting in outline.settings if setting.key[0] != "sources"]
    outline.settings = [*others, *settings_of({"sources": sources} if sources else {}, "")]
    has_cuda = any(
        line.cuda or line.info.has_cuda_version for each in outline.listed.values() for _, line in each
    )
    if len(draft.cuda) == 1 and not (has_cuda or outline.get("cuda", "version")):
        outline.set(("cuda", "version"), draft.cuda[0].wanted)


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


def _first_command(instructions: Instructions) -> str:
    steps = [step for step in instructions.of("run") if not step.line.file.endswith(".sh")]
    for step in sorted(
        steps, key=lambda step: (step.line.is_optional, step.line.is_installing and "test" in step.value)
    )[:1]:
        command = re.sub(r"^(?:\S*[$>]\s+)|\s+#.*", "", " ".join(step.line.text.split()))
        return printable(
            redact(f"cd {step.folder} && {command}" if step.folder and "cd " not in command else command)
        )
    return ""
