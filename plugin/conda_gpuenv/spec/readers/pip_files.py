"""Read requirements.txt, and the pip section of environment.yml, which has the same syntax.

pip's `parse_requirements` expands ${NAME}, fetches URLs and stops at the first bad line, so only
the parts below it are used. They are slow to import, and are imported where they are needed.
"""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, NoReturn

from conda_gpuenv.models.findings import Code, Finding, warning
from conda_gpuenv.spec.documents import MAX_NESTING, read_text
from conda_gpuenv.spec.folders import project_folder
from conda_gpuenv.spec.problems import BadValue, invalid, quoted
from conda_gpuenv.spec.readers.file_contents import FileContents
from conda_gpuenv.spec.requirements import (
    hash_key,
    is_path,
    is_url,
    parse_limit,
    parse_pip,
    path_from,
    split_marker,
    with_short_editable,
)
from conda_gpuenv.spec.schema import validate

_CURES = {
    "--trusted-host": "Set it in pip's configuration, which is honoured.",
    "--no-binary": "Name the packages to build: the frameworks cannot be.",
}
_SWITCHES = {"--pre": "prereleases", "--no-index": "no-index"}
# `pip freeze` in a conda environment names the folders in which conda's packages were built.
_BUILD_FOLDER = re.compile(r"([\w.-]+) *@ *file:\S*_\d{10,}/work(?:/\S*)?")
_IMPLIED = ("--prefer-binary", "--require-hashes")  # wheels are preferred, and every hash is checked


@dataclass(frozen=True)
class PipOption:
    name: str  # the long form
    value: str
    requirement: str  # the one on the same line, if any
    folder: Path  # where a relative path in `value` starts
    where: str


@dataclass
class PipRequirements:
    """What a file and the files that it includes ask for."""

    folder: Path  # where relative paths in `sources` start
    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    hashes: dict[str, tuple[str, ...]] = field(default_factory=dict)  # as in Spec
    sources: dict[str, Any] = field(default_factory=dict)  # keys of a spec's [sources]
    other_options: list[PipOption] = field(default_factory=list)  # those that a spec has no key for
    errors: list[Finding] = field(default_factory=list)  # one for each line that could not be read
    _seen: set[tuple[Path, bool]] = field(default_factory=set)
    _unfrozen: list[str] = field(default_factory=list)
    _constraining: bool = False  # the file being read was named by `-c`

    def tables(self) -> dict[str, Any]:
        lists = {"pip": self.requirements, "constraints": self.constraints, "overrides": self.overrides}
        return {"dependencies": lists, "sources": self.sources}

    def warnings(self) -> list[Finding]:
        """Return one warning for each kind of thing that is left out."""
        found: dict[str, Finding] = {}
        for option in self.other_options:
            message = f"{option.where}: pip's option {option.name} is left out."
            found.setdefault(option.name, warning(Code.INVALID_SPEC, message, _CURES.get(option.name, "")))
        if self._unfrozen:
            message = f"Taken by name, in place of conda's build folders: {', '.join(self._unfrozen)}."
            found[""] = warning(Code.NOTE, message, "`pip list --format=freeze` writes versions instead.")
        return list(found.values())

    def add_file(self, text: str, path: Path, parents: tuple[Path, ...] = ()) -> None:
        """Add each line of `text`. `parents` are the files whose `-r` lines led to `path`."""
        from pip._internal.req.req_file import COMMENT_RE, join_lines

        resolved = path.resolve()
        if resolved in parents or len(parents) > MAX_NESTING:
            problem = f"it includes itself, or lies more than {MAX_NESTING} includes deep"
            raise invalid(path, problem, "Remove the `-r` line that leads to it.")
        if (resolved, self._constraining) not in self._seen:
            self._seen.add((resolved, self._constraining))
            # Comments go first: in Shift-JIS, Big5 and GBK, a character's last byte can be a backslash.
            lines = (COMMENT_RE.sub("", line).rstrip() for line in text.split("\n"))
            for number, line in join_lines(enumerate(lines, 1)):
                self.add_line(line, f"{path}, line {number}", path.parent, (*parents, resolved))

    def add_line(self, line: str, where: str, folder: Path, parents: tuple[Path, ...] = ()) -> None:
        try:
            requirement, options = _parse_line(line)
            if requirement and self._constraining:
                self.constraints.append(parse_limit(requirement))
            elif requirement:
                parse_pip(requirement)
                self.requirements.append(self._without_build_folder(requirement))
            for name, value in options:
                self._add_option(PipOption(name, value, requirement, folder, where), parents)
        except BadValue as error:
            self.errors.append(error.at(where))

    def _add_option(self, option: PipOption, parents: tuple[Path, ...]) -> None:
        value, path = option.value, option.folder / option.value
        if option.name in ("--requirement", "--constraint"):
            if is_url(value) or not path.is_file():
                cure = f"Paths start at {option.folder.absolute()}. Download a file that is named by URL."
                raise BadValue(f"the requirements file {quoted(value)} is not there", cure)
            outer, self._constraining = self._constraining, option.name == "--constraint"
            self.add_file(read_text(path), path, parents)
            self._constraining = outer
        elif option.name == "--hash":
            self._add_hash(option)
        elif option.name in _SWITCHES:
            self.sources[_SWITCHES[option.name]] = True
        elif option.name == "--editable":
            parse_pip(f"-e {value}")
            self.requirements.append(f"-e {value}")
        elif option.name == "--index-url":
            self.sources["index-url"] = value
        elif option.name == "--extra-index-url":
            self.sources.setdefault("extra-index-urls", []).append(value)
        elif option.name in ("--no-binary", "--only-binary") and (option.name, value) != (
            "--no-binary",
            ":all:",
        ):
            names = self.sources.setdefault(option.name.removeprefix("--"), [])
            names[:] = [] if value == ":none:" else [*names, *re.findall(r"[^,\s]+", value)]
        elif option.name == "--find-links":
            if not is_url(value) and path.exists():
                value = path_from(self.folder, path.absolute())
            self.sources.setdefault("find-links", []).append(value)
        elif option.name not in _IMPLIED:
            self.other_options.append(option)

    def _without_build_folder(self, requirement: str) -> str:
        frozen = _BUILD_FOLDER.fullmatch(requirement)
        if frozen:
            self._unfrozen.append(frozen[1])
        return frozen[1] if frozen else requirement

    def _add_hash(self, option: PipOption) -> None:
        if not re.fullmatch(r"sha256:[0-9a-f]+", option.value.lower()):
            raise BadValue(f"{quoted(option.value)} is not a SHA-256 hash", "Write --hash=sha256:DIGITS.")
        requirement = parse_pip(option.requirement) if option.requirement else None
        if requirement is None:
            cure = "Write NAME==VERSION or NAME @ URL before it. A line that goes on ends in a backslash."
            raise BadValue("this hash belongs to no named package", cure)
        key = hash_key(requirement)
        self.hashes[key] = (*self.hashes.get(key, ()), option.value.lower())


def read_requirements_file(text: str, path: Path) -> FileContents:
    pip = PipRequirements(path.parent)
    pip.add_file(text, path)
    pip.requirements = [_from_project_folder(line, path) for line in pip.requirements]
    findings = (*pip.errors, *pip.warnings())
    return FileContents("requirements", validate(pip.tables(), path), findings, hashes=pip.hashes)


def _from_project_folder(line: str, file: Path) -> str:
    """pip starts a path at the current folder, which for requirements/dev.txt is the project's."""
    path = line.removeprefix("-e ")
    is_relative = is_path(path) and not path.startswith(("/", "~", "$", "..")) and ":" not in path
    if is_relative and project_folder(file) != Path(os.path.abspath(file)).parent:
        return line.removesuffix(path) + re.sub(r"^(?:\./?)?", "../", path, count=1)
    return line


def _parse_line(line: str) -> tuple[str, list[tuple[str, str]]]:
    """Return the line's requirement, and its options as (long name, value) pairs."""
    from pip._internal.req.req_file import COMMENT_RE, break_args_options, build_parser

    def refuse(reason: object) -> NoReturn:
        cure = "Put each option and its value on one line, as pip takes them."
        raise BadValue(f"pip cannot read the options in {quoted(line)}", cure)

    line = COMMENT_RE.sub("", line).strip().replace("\t", " ")
    if with_short_editable(line).startswith("-e ") and split_marker(line)[1]:  # its quotes must stay
        return with_short_editable(line), []
    requirement, rest = break_args_options(line)
    if not rest:
        return requirement, []
    # Options are only recorded: pip's own actions would lose their order and their names.
    options: list[tuple[str, str]] = []
    parser = build_parser()
    parser.error = refuse
    for known in parser.option_list:
        known.action = "callback"
        known.callback = lambda option, _, value, __: options.append((option.get_opt_string(), value or ""))
    flags = [flag for known in parser.option_list for flag in str(known).split("/")]
    lexer = shlex.shlex(rest, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""  # Windows paths hold backslashes
    try:
        words = list(lexer)
    except ValueError as error:
        refuse(error)
    arguments = []
    for is_option, group in groupby(words, lambda word: word.startswith("-")):
        if not is_option:
            arguments.append(" ".join(group))  # a path with spaces
            continue
        for word in group:
            name = word.partition("=")[0]
            if word[:2] in flags or any(flag.startswith(name) for flag in flags):
                arguments.append(word)
            else:  # one of uv's, or of another release of pip
                options.append((name, ""))
    parser.parse_args(arguments)
    return requirement.strip(), options
