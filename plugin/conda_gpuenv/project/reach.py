"""Follow a project's imports from its entry points, to its own modules and out of it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from conda_gpuenv.project.instructions import Instructions
from conda_gpuenv.project.known_modules import holders_of, is_standard
from conda_gpuenv.project.source_code import Import, Need, imports_in
from conda_gpuenv.project.tree import Tree, basename, is_aside, join, parent
from conda_gpuenv.spec.documents import MAX_BYTES

_NO_ENTRY = re.compile(r"(?:setup|conftest|noxfile|hubconf|test_\w+|\w+_test|_\w+)\.py")


@dataclass(frozen=True)
class Entry:
    """A script, whose imports count, or else the import statements of an example in the README."""

    file: str
    folder: str  # from which it is run
    imports: tuple[Import, ...]
    is_module: bool = False  # it is run with -m, or only imported

    @property
    def search_path(self) -> tuple[str, ...]:
        return (self.folder,) if self.is_module else (parent(self.file), self.folder)


@dataclass(frozen=True)
class Use:
    """An import that no Python file of the project answers."""

    module: str
    file: str
    line: int
    need: Need
    fallback: str = ""

    @property
    def source(self) -> str:
        return f"{self.file}:{self.line}"


class Reach:
    def __init__(self, tree: Tree, homes: Sequence[str], packages: Sequence[str]) -> None:
        self._tree, self._homes = tree, homes
        self._roots = [join(home, folder) for home in (*homes, *packages) for folder in ("", "src")]
        self._roots = [root for root in dict.fromkeys(self._roots) if root in tree.folders]
        self._parsed: dict[str, tuple[Import, ...]] = {}
        self._resolved: dict[tuple[object, ...], list[str] | None] = {}
        self._added_roots: dict[str, None] = {}  # to sys.path, by the code
        self.texts: dict[str, str] = {}
        self.files: dict[str, Need] = {}  # each that is reached
        self.uses: dict[str, list[Use]] = defaultdict(list)  # by top-level module
        self.unbuilt: list[Use] = []  # of modules within the project that no Python file holds

    def imports_of(self, file: str) -> tuple[Import, ...]:
        if file not in self._parsed:
            self.texts[file] = ""
            with (
                suppress(OSError),
                open(f"{self._tree.root}/{file}", encoding="utf-8-sig", errors="replace") as source,
            ):
                self.texts[file] = source.read(MAX_BYTES)
            self._parsed[file] = tuple(imports_in(self.texts[file]))
            if "sys.path" in self.texts[file]:
                self._added_roots |= dict.fromkeys(self._added_by(file))
        return self._parsed[file]

    def _added_by(self, file: str) -> Iterator[str]:
        """The folders that the file names where it adds to sys.path, from its own folder or one above."""
        starts = [parent(file), parent(parent(file)), *self._homes]
        for call in re.findall(r"^[ \t]*sys\.path\.(?:append|insert)(.*)", self.texts[file], re.M):
            path = "/".join(re.findall(r"""["']/?([\w./-]+)["']""", call))
            yield from [
                folder for start in starts if path and (folder := join(start, path)) in self._tree.folders
            ][:1]

    def entries(
        self, instructions: Instructions, modules: Iterable[str], names: Collection[str]
    ) -> list[Entry]:
        """What the instructions run or import, and the packages `names` with their commands' `modules`.

        Where nothing is run, the packages and the scripts at the top count.
        """
        steps = [step for step in instructions.of("run") if step.value.endswith(".py")]
        steps = [step for step in steps if not step.line.is_optional] or steps
        scripts = [(step.value, step.folder, step.is_module) for step in steps]
        for module in modules:
            scripts += [
                (files[-1], root, True) for root in self._roots if (files := self._files_at(root, module))
            ]
        examples = list(self._examples(instructions))
        if not scripts:
            scripts = [each for root in self._roots for each in self._at_the_top(root, whole=not examples)]
        scripts += self._mentioned(instructions)
        for root in self._roots:
            scripts += [
                each
                for each in self._at_the_top(root, whole=False)
                if each[0].endswith("/__init__.py")
                and basename(parent(each[0])).replace("_", "-").lower() in names
            ]
        first = {file: (folder, is_module) for file, folder, is_module in reversed(scripts)}
        order = dict.fromkeys(file for file, _, _ in scripts)
        return [
            *(Entry(file, first[file][0], self.imports_of(file), first[file][1]) for file in order),
            *examples,
        ]

    def _mentioned(self, instructions: Instructions) -> Iterator[tuple[str, str, bool]]:
        """The scripts at the top that the prose names, as in "see demo.py"."""
        for line in instructions.lines:
            if ".py" in line.text and not (line.is_code or line.is_optional or line.is_elsewhere):
                for name in re.findall(r"\w+\.py\b", line.text):
                    found = (home for home in self._homes if join(home, name) in self._tree.files)
                    yield from (
                        (join(home, name), home, False) for home in found if not _NO_ENTRY.fullmatch(name)
                    )

    def _examples(self, instructions: Instructions) -> Iterator[Entry]:
        """Of an example's imports, only those of the project itself count."""
        for line in instructions.lines:
            if line.is_code and "import" in line.text and not (line.is_optional or line.is_elsewhere):
                for each in imports_in(line.text.removeprefix(">>> ").replace("(", "")):
                    if root := [root for root in self._roots if self._files_at(root, each.module)]:
                        # An example may be out of date, so its names are not asked for.
                        yield Entry(
                            line.file, root[0], (Import(each.module, (), Need.ALWAYS, line.number),), True
                        )

    def _at_the_top(self, root: str, *, whole: bool) -> Iterator[tuple[str, str, bool]]:
        def scripts(folder: str) -> list[str]:
            return [
                f
                for f in self._tree.within(folder)
                if f.endswith(".py") and not _NO_ENTRY.fullmatch(basename(f))
            ]

        yield from ((file, root, False) for file in scripts(root))
        below = [f for f in self._tree.folders if f and parent(f) == root and not is_aside(basename(f))]
        for folder in below:
            if (start := f"{folder}/__init__.py") in self._tree.files:
                yield from ((file, root, True) for file in (start, *(scripts(folder) if whole else ())))
            elif whole and not scripts(root) and basename(folder) != "src":
                yield from ((file, root, False) for file in scripts(folder))

    def follow(self, entries: Sequence[Entry]) -> None:
        """The files that are always imported come first, so that each is visited once."""
        self.files, self.uses, self.unbuilt = {}, defaultdict(list), []
        waiting: dict[Need, list[tuple[str, tuple[Import, ...] | None, Entry]]] = {need: [] for need in Need}
        waiting[Need.ALWAYS] = [(entry.file, entry.imports, entry) for entry in entries]
        for need in sorted(Need, reverse=True):
            for file, imports, entry in waiting[need]:
                if imports is None and file in self.files:
                    continue
                self.files[file] = need
                search_path = entry.search_path
                is_in_package = join(parent(file), "__init__.py") in self._tree.files
                is_library = imports is None or (is_in_package and entry.is_module and "__main__" not in file)
                for each in self.imports_of(file) if imports is None else imports:
                    # A script's own functions are called when it runs. A library's may never be.
                    is_remote = is_library and each.need is Need.WHEN_CALLED
                    wanted = min(need, Need.SOMETIMES if is_remote else each.need)
                    found = self.resolve(each, file, search_path)
                    if found is None:
                        use = Use(
                            each.module, file, each.line, wanted, each.fallback if need is Need.ALWAYS else ""
                        )
                        top = each.module.partition(".")[0]
                        is_own = not top or self.root_of(top, file, search_path) is not None
                        (self.unbuilt if is_own else self.uses[top]).append(use)
                    else:
                        waiting[wanted] += [
                            (other, None, entry) for other in found if other not in self.files
                        ]

    def resolve(self, statement: Import, file: str, search_path: tuple[str, ...]) -> list[str] | None:
        """The project's files that the statement runs. None if it is not the project's to answer."""
        key = (statement.module, statement.names, parent(file), search_path)
        if key not in self._resolved:
            module = statement.module.lstrip(".")
            if dots := len(statement.module) - len(module):
                root: str | None = join(parent(file), "../" * (dots - 1) or ".")
            else:
                root = self.root_of(module.partition(".")[0], file, search_path)
            files = None if root is None else self._files_at(root, module)
            if root is not None and files is not None:
                inside = join(root, module.replace(".", "/") or ".")
                if inside in self._tree.folders:
                    files += [each for name in statement.names for each in self._files_at(inside, name) or ()]
            self._resolved[key] = files
        return self._resolved[key]

    def root_of(self, top: str, file: str, search_path: tuple[str, ...]) -> str | None:
        """The folder from which the project's module of this name is imported, if it has one."""
        holders = self._holders.get(top)
        if not holders:
            return None
        is_known = is_standard(top) or bool(holders_of(top))
        for root in (*search_path, *self._roots, *self._added_roots):
            # An installed package wins over a mere folder, such as `wandb` with its logs.
            if root in holders and (holders[root] or not is_known or self._is_code(join(root, top))):
                return root
        if is_known:
            return None
        # Scripts add folders to sys.path in too many ways to follow. The nearest is the likeliest.
        root = max(holders, key=lambda root: len(root) if file.startswith(root) else -root.count("/") - 1)
        self._added_roots.setdefault(root)
        return root

    def added_roots(self, entry: Entry) -> list[str]:
        """The folders that the script must have added to sys.path, if it adds any."""
        adds = "sys.path" in self.texts.get(entry.file, "")
        return [*self._roots, *self._added_roots] if adds else []

    def _is_code(self, folder: str) -> bool:
        """Whether some script of the project imports a module out of this folder."""
        modules = {f"{basename(folder)}.{name[:-3]}" for name in self._tree.folders[folder]}
        return any(
            modules & {each.module, *(f"{each.module}.{name}" for name in each.names)}
            for imports in self._parsed.values()
            for each in imports
        )

    @cached_property
    def _holders(self) -> dict[str, dict[str, bool]]:
        """For each name, the folders that hold such a module, and whether it is more than a plain folder."""
        holders: dict[str, dict[str, bool]] = defaultdict(dict)
        for folder, names in self._tree.folders.items():
            modules = [name[:-3] for name in names if name.endswith(".py")]
            for module in modules:
                holders[module][folder] = True
            inner = folder
            while modules and inner and parent(inner) not in holders[basename(inner)]:
                holders[basename(inner)][parent(inner)] = f"{inner}/__init__.py" in self._tree.files
                inner = parent(inner)
        return dict(holders)

    def _files_at(self, root: str, module: str) -> list[str] | None:
        """The module's file, after those of the packages around it. None if there is no such module."""
        files, path, known = [], root, self._tree.files
        for part in module.split("."):
            path = f"{path}/{part}".strip("/")
            if f"{path}/__init__.py" in known:
                files.append(f"{path}/__init__.py")
            elif f"{path}.py" in known:
                return [*files, f"{path}.py"]
            elif path not in self._tree.folders:
                return None
        return files
