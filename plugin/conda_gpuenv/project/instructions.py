"""What a project's instructions install, build and run."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Literal

from conda_gpuenv.project.pages import Line, commands_in, page_lines, script_lines
from conda_gpuenv.project.tree import Tree, basename, is_aside, join, parent

Kind = Literal["pip", "conda", "apt", "file", "folder", "in-place", "extra", "index", "run"]

_READMES = r"readme[\w.-]*"
_PAGES = (
    r"(?:docs?/(?:[\w-]+/){0,2})?"
    r"(?:install\w*|set_?up|get(?:ting)?[_-]started|quick[_-]?start|demo|usage)\.(?:md|rst|txt)"
)
_SCRIPTS = r"(?:scripts?/|tools/)?(?:[\w-]*(?:install|setup|requirements)[\w-]*|env\w*)\.sh"
_DOCKERFILES = r"(?:docker/)?dockerfile"
_LAUNCHERS = re.compile(r"python[\d.]*|torchrun|accelerate|deepspeed|streamlit|gradio|srun|mpirun|horovodrun")
_INDEX_OPTIONS = (
    "-i",
    "--index-url",
    "--extra-index-url",
    "-f",
    "--find-links",
    "-c",
    "--channel",
    "--index",
)
_FILE_OPTIONS = ("-r", "--requirement", "--file")
_OTHER_OPTIONS = (
    *("-n", "--name", "-p", "--prefix", "-t", "--target", "--python", "--trusted-host", "--constraint"),
    *("--config-settings", "-C", "--global-option", "--no-binary", "--only-binary", "--timeout", "--group"),
    *("--cache-dir", "--default-timeout", "--upgrade-strategy", "--solver", "--torch-backend"),
)
# Where one of these starts, a remark has begun. Its words must never be taken for packages.
_REMARK = re.compile(
    r"[(（]|.*[^\x00-\x7f]|(?:a|an|and|as|at|by|for|from|if|in|is|it|on|only|or|the|then|to|using|via|which|with)$"
    r"|[a-z]+[.,:]$",
    re.I,
)
_MOST_FILES = 40


@dataclass(frozen=True)
class Step:
    kind: Kind
    value: str  # a requirement, a name, a URL, or a path from the project's root
    line: Line
    folder: str = ""  # in which it is done
    is_module: bool = False  # it is run with `python -m`

    @property
    def is_firm(self) -> bool:
        """Whether everyone is told to do it."""
        return self.line.is_installing and not (self.line.is_optional or self.line.is_elsewhere)


@dataclass
class Instructions:
    """In the order in which they count: the README, the install page, scripts, the Dockerfile."""

    steps: list[Step] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)

    def of(self, *kinds: Kind) -> list[Step]:
        return [step for step in self.steps if step.kind in kinds and not step.line.is_elsewhere]


def read_instructions(tree: Tree, homes: Sequence[str] = ()) -> Instructions:
    """`homes` are the subfolders in which the project turned out to lie."""
    reader = _Reader(tree)
    for folder in dict.fromkeys(("", *homes)):
        start = re.escape(f"{folder}/".lstrip("/"))
        for page in (*_in_english(tree.named(start + _READMES))[:1], *_pages(tree, start)):
            lines = page_lines(tree.text(page), page)
            if not re.match(
                "readme|install|set", basename(page), re.I
            ):  # its installs are for one data set or task
                lines = (replace(line, is_installing=False) for line in lines)
            reader.read(page, lines, folder)
    if not reader.found.of("run"):  # the commands are often in the README of the folder that holds them
        for page in tree.named(rf"[^/]+/{_READMES}"):
            if not is_aside(page):
                lines = page_lines(tree.text(page), page)
                reader.read(page, (replace(line, is_installing=False) for line in lines), parent(page))
    is_told = any(step.is_firm for step in reader.found.of("pip", "conda", "folder"))
    is_told = is_told or bool(reader.found.of("file") or tree.named(r"requirements\.txt|environment\.ya?ml"))
    for script in (*tree.named(_SCRIPTS), *tree.named(_DOCKERFILES)[:1]):
        # Nothing says that these are the way to install, so they count in full only where nothing else does.
        lines = script_lines(tree.text(script), script)
        reader.read(script, (replace(line, is_installing=not is_told) for line in lines), "")
        is_told = is_told or bool(reader.found.of("pip", "conda", "file"))
    return reader.found


def _in_english(pages: list[str]) -> list[str]:
    return sorted(pages, key=lambda page: (bool(re.search(r"zh|cn|ch\b|ja|ko", page, re.I)), len(page)))


def _pages(tree: Tree, start: str) -> list[str]:
    """One page on installing, and two on the first steps."""
    pages = _in_english(tree.named(start + _PAGES))
    installing = [page for page in pages if re.match("install|set", basename(page), re.I)]
    return [*installing[:1], *[page for page in pages if page not in installing][:2]]


class _Reader:
    def __init__(self, tree: Tree) -> None:
        self.found, self._tree, self._seen = Instructions(), tree, set[str]()

    def read(self, file: str, lines: Iterable[Line], start: str) -> None:
        if file in self._seen or len(self._seen) >= _MOST_FILES:
            return
        self._seen.add(file)
        folder, foreign = start, ""  # the latter is the address of another project's clone, while in that
        clones: dict[str, str] = {}
        lines = list(lines)
        for line in lines:
            self.found.lines.append(line)
            foreign = foreign if line.is_code else ""
            for program, *words in commands_in(line.text) if line.is_code else ():
                if program == "git" and words[:1] == ["clone"]:
                    clones |= self._foreign_clone(words, lines)
                elif program == "cd":
                    found = self._tree.find(words[0], folder) if words else None
                    folder = found if found is not None and found in self._tree.folders else start
                    foreign = clones.get(words[0].strip("./"), "") if words and found is None else ""
                elif not foreign:
                    self.found.steps += list(self._steps(program, words, line, folder))
                elif re.search(r"setup\.py (?:install|develop)|install\b.* \./?(?:\[.*)?$", " ".join(words)):
                    self.found.steps.append(Step("pip", foreign, line))

    def _foreign_clone(self, words: list[str], page: list[Line]) -> dict[str, str]:
        """The folder and the requirement, unless this is how the project itself is cloned."""
        command = re.sub(r"\bgit@([\w.-]+):", r"https://\1/", " ".join(words))
        found = re.search(r"(\w+://\S+/([\w.-]+?))(?:\.git)?/?(?: ([\w./][\w./-]*))?(?: -|$)", command)
        title = next((line.heading for line in self.found.lines if line.heading), "")
        own = _letters(" ".join((self._tree.root.name, title)))
        names = [_letters(name) for line in page for name in re.findall(r"git clone .*/([\w-]+)", line.text)]
        # Failing a better sign, the first clone is the project's own, or that of which it is a fork.
        if found is None or _letters(found[2]) in ([name for name in names if name in own] or names[:1]):
            return {}
        branch = re.search(r"(?:-b|--branch)[ =](\S+)", command)
        return {found[3] or found[2]: f"git+{found[1]}" + (f"@{branch[1]}" if branch else "")}

    def _steps(self, program: str, words: list[str], line: Line, folder: str) -> Iterator[Step]:
        name = basename(program).removesuffix(".exe")
        match words:
            case ["-m", "pip" | "mim" | "uv" as inner, *rest] | ["pip" as inner, *rest]:
                yield from self._steps(inner, rest, line, folder)
            case ["run", *rest] if name in ("uv", "poetry", "pdm"):
                yield from self._run(rest, line, folder)
            case ["sync" | "install", *rest] if name in ("uv", "poetry", "pdm"):
                yield Step("folder", folder if is_package(self._tree, folder) else "", line)
                for extras in re.findall(r"(?:--extras?|-E)[ =]([\w ,]+(?:-\w+)*)", " ".join(rest)):
                    yield from (Step("extra", extra, line) for extra in re.findall(r"[\w-]+", extras))
            case _ if re.fullmatch(r"pip[\d.]*|mim", name) and "install" in words:
                yield from self._installed("pip", words[words.index("install") + 1 :], line, folder)
            case ["env", "create" | "update", *rest] if name in ("conda", "mamba", "micromamba"):
                yield from self._files([*rest, "environment.yml"], line, folder)
            case ["install" | "create", *rest] if name in ("conda", "mamba", "micromamba"):
                rest = ["--file" if word == "-f" else word for word in rest]
                yield from self._installed("conda", rest, line, folder)
            case _ if name in ("apt", "apt-get") and "install" in words:
                names = words[words.index("install") + 1 :]
                yield from (Step("apt", each, line) for each in names if each[:1].isalnum())
            case _ if _LAUNCHERS.fullmatch(name):
                yield from self._run(words, line, folder)
            case _ if name in ("sh", "bash", "source", ".", "sbatch") or name.endswith(".sh"):
                for script in (word for word in (program, *words) if word.endswith(".sh")):
                    self._follow(script, line, folder)

    def _follow(self, path: str, line: Line, folder: str) -> None:
        if (script := self._tree.find(path, folder)) and not line.is_elsewhere:
            lines = (
                replace(
                    each, is_installing=line.is_installing, is_optional=line.is_optional or each.is_optional
                )
                for each in script_lines(self._tree.text(script), script)
            )
            self.read(script, lines, folder if "/" in join("", path) else parent(script))

    def _files(self, words: list[str], line: Line, folder: str) -> Iterator[Step]:
        names = (
            word.removeprefix("--file=") for word in words if word.endswith((".yml", ".yaml", ".txt", ".in"))
        )
        if file := self._tree.find(next(names, "?"), folder):
            yield Step("file", file, line)

    def _installed(self, kind: Kind, words: list[str], line: Line, folder: str) -> Iterator[Step]:
        text = re.sub(r"\s*(==|>=|<=|~=| @ )\s*", r"\1", " ".join(w.replace(" ", "") for w in words))
        rest = iter(re.sub(r"(--[\w-]+)=", r"\1 ", text).replace(" @ ", "@").split())
        if "--no-deps" in words:  # what it depends on would upset the rest
            line = replace(line, is_optional=True)
        for word in takewhile(lambda word: not _REMARK.match(word), rest):
            if word in _FILE_OPTIONS:
                yield from self._files([next(rest, "")], line, folder)
            elif word in _INDEX_OPTIONS:
                yield Step("index", next(rest, ""), line)
            elif word in _OTHER_OPTIONS:
                next(rest, "")
            elif kind == "pip" and (package := self._own_package(word, folder, "-e" in words)) is not None:
                yield Step("folder", package, line)
                for extra in re.findall(r"[\w-]+", word.partition("[")[2]):
                    yield Step("extra", extra, line)
            elif re.match(r"\w", word, re.ASCII) and not re.search(r"[${}*]{2}|[${]|<[a-z]", word, re.I):
                yield Step(kind, word, line)

    def _own_package(self, word: str, folder: str, is_editable: bool) -> str | None:
        """A folder of the project, named by its path or as a part of the project's own repository."""
        path = word.partition("[")[0]
        if "://" in word:
            path = word.partition("subdirectory=")[2]
        elif is_editable and re.match(r"[\w-]+(?:$|[<>=])", path):
            path = re.split("[<>=]", path)[0]
            path = next(
                (each for each in self._tree.folders if each.replace("_", "-") == path.replace("_", "-")),
                path,
            )
        elif not re.search("[./]", path) or re.search("[<>=]", path):
            return None
        found = self._tree.find(path, folder) if path else None
        if found is not None and not is_package(self._tree, found) and path in (".", "./"):
            found = ""  # an earlier `cd` has been left behind
        return found if found is not None and is_package(self._tree, found) else None

    def _run(self, words: list[str], line: Line, folder: str) -> Iterator[Step]:
        for before, word in zip(["", *words], words, strict=False):
            path = f"{word.replace('.', '/')}.py" if before == "-m" else word
            if not path.endswith(".py"):
                continue
            script = self._tree.find(path, folder) or self._tree.find(f"{path[:-3]}/__main__.py", folder)
            if script and basename(script) == "setup.py":
                is_in_place = "build_ext" in words and not {"install", "develop"} & set(words)
                yield Step("in-place" if is_in_place else "folder", parent(script), line)
            elif script:
                typed = join("", path).removesuffix(".py")
                start = script.rpartition(typed)[0].rstrip("/") if typed in script else ""
                yield Step("run", script, line, start, is_module=before == "-m")
            if script or before != "-m":
                return


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def is_package(tree: Tree, folder: str) -> bool:
    """Many a pyproject.toml or setup.cfg holds only the settings of a formatter."""
    names = tree.folders.get(folder, ())
    marks = {
        "setup.py": r"setuptools|distutils|skbuild|cpp_extension",
        "pyproject.toml": r"^[\s\[]*(?:project|tool\.poetry|tool\.gpuenv|dependency-groups)\s*[].=]",
        "setup.cfg": r"^\[options\]",
    }
    return any(re.search(marks[name], tree.text(join(folder, name)), re.M) for name in marks if name in names)
