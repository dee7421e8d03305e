"""Put a folder's sources together, in the order in which they count."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from conda_gpuenv.models.findings import Code, Severity, errors, note
from conda_gpuenv.models.spec import Inference, ReadOptions, Survey
from conda_gpuenv.project import author, needs, repository
from conda_gpuenv.project.choosing import Choice, choose
from conda_gpuenv.project.instructions import Instructions, read_instructions
from conda_gpuenv.project.listed import OwnPackage, merge_file, note_named, read_package
from conda_gpuenv.project.outline import Outline, read_line
from conda_gpuenv.project.own_builds import add_builds
from conda_gpuenv.project.own_packages import merge_package, with_told_extras
from conda_gpuenv.project.reach import Reach
from conda_gpuenv.project.stated import add_stated, host_of
from conda_gpuenv.project.tree import Tree, parent
from conda_gpuenv.project.trials import first_command, imports_to_check
from conda_gpuenv.runtime.variables import left_out, settable
from conda_gpuenv.spec.convert.draft import SpecDraft
from conda_gpuenv.spec.convert.indexes import convert_sources
from conda_gpuenv.spec.documents import read_text
from conda_gpuenv.spec.merging import PIP, settings_of
from conda_gpuenv.spec.problems import invalid
from conda_gpuenv.spec.readers.file_contents import FileContents
from conda_gpuenv.spec.readers.kinds import read_contents, require_no_extras
from conda_gpuenv.spec.schema import validate
from conda_gpuenv.wording import listed


def survey(
    folder: Path, options: ReadOptions, text: str | None, *, allow_reserved: bool
) -> tuple[Path, FileContents]:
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
        asked = with_told_extras(outline, instructions, package, options)
        parts.append(merge_package(outline, package, asked, is_edited.get(package.file), choice))
    given = [line for text in options.with_packages if (line := read_line(PIP, text))]
    for line in given:
        outline.note_listed(PIP, line)
    for home in dict.fromkeys((*choice.homes, "")):
        author.keep_python(outline, home)
        author.keep_locked(outline, home, {line.name for line in given}, choice.lists)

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
    tables = outline.tables()
    if (variables := tables.get("variables")) and not allow_reserved:
        if options.adapt:
            outline.findings += left_out(variables, Code.NOTE, Severity.WARNING)
            tables["variables"] = settable(variables)
        validate({"variables": tables["variables"]}, folder / leading)
    first = parts[0] if parts else FileContents("requirements", {})
    return folder / leading, replace(
        first,
        tables=tables,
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
        read_text(path) if text is None else text, path, ReadOptions(), allow_reserved=True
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

    named = (Inference(name, "", each.source, each.line) for name, each in outline.named.items())
    return replace(
        found,
        imports=imports_to_check(outline, reach, entries, needed),
        named=tuple(named),
        command=first_command(instructions),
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
