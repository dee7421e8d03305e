"""What a package's Python code shows about its libraries: which it needs, and which it can do without.

The code is parsed and never run. A statement counts as certain unless a condition or a handler guards it.
"""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

_LOADERS = {"CDLL", "WinDLL", "LoadLibrary", "load_library", "dlopen", "import_module", "exec_module"}
_LIBRARY_PATTERN = re.compile(r"\.(so|dll|pyd)\b")
_STRAYS = ("test", "doc", "example", "demo", "benchmark", "script", "tools", "setup")
# A library that this many modules load outright is what the package is for, whenever they are imported.
_MANY_USERS = 2


class LibraryUse(NamedTuple):
    """Libraries go by their paths under site-packages. Of one in neither set, the code shows nothing."""

    needed: frozenset[str] = frozenset()
    optional: frozenset[str] = frozenset()


@dataclass
class _Names:
    """What some statements refer to."""

    modules: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)
    calls: set[str] = field(default_factory=set)

    def add(self, nodes: Iterable[ast.AST], package: list[str]) -> None:
        for node in nodes:
            if isinstance(node, ast.Import):
                self.modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                start = package[: len(package) - node.level + 1] if node.level else []
                parent = ".".join([*start, *filter(None, [node.module])])
                self.modules.update(f"{parent}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and " " not in node.value:
                self.strings.add(node.value.rpartition("/")[2])
            elif isinstance(node, ast.Call):
                self.calls.add(getattr(node.func, "attr", None) or getattr(node.func, "id", ""))

    @property
    def imported(self) -> set[str]:
        """The modules with their parents, which Python imports first."""
        parts = [name.split(".") for name in self.modules]
        return {".".join(each[:end]) for each in parts for end in range(1, len(each) + 1)}

    def names(self, library: str) -> bool:
        file = library.rpartition("/")[2]
        stem = file.partition(".")[0]
        patterns = (text for text in self.strings if _LIBRARY_PATTERN.search(text))
        is_named = stem in self.strings or any(fnmatchcase(file, f"{each}*") for each in patterns)
        return is_named or _module_of(library) in self.imported

    def loads(self, library: str) -> bool:
        return _module_of(library) in self.imported or (bool(self.calls & _LOADERS) and self.names(library))


class _Module:
    def __init__(self, path: str, source: bytes) -> None:
        self.certain, self.all = _Names(), _Names()
        package = path.split("/")[:-1]
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tree = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):  # for another Python, or no code
            return
        self.all.add(ast.walk(tree), package)
        self.certain.add(_certain(tree.body), package)
        functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
        while called := self.certain.calls & functions.keys():
            self.certain.add(_certain(node for name in called for node in functions.pop(name).body), package)


def _certain(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes that run whenever `nodes` do, and whose failure stops them."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.If | ast.IfExp | ast.While):
            pending.append(node.test)
        elif isinstance(node, ast.Try):
            if all(isinstance(handler.body[-1], ast.Raise) for handler in node.handlers):
                pending += [*node.body, *node.orelse]
        elif isinstance(node, ast.With) and "suppress" in ast.dump(node.items[0]):
            continue
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            pending += ast.iter_child_nodes(node)


def _module_of(path: str) -> str:
    *folders, file = path.split("/")
    return ".".join([*folders, file.partition(".")[0]]).removesuffix(".__init__")


def library_use(
    sources: Mapping[str, bytes], links: Mapping[str, Collection[str]], asked: Collection[str]
) -> LibraryUse:
    """Sort the `asked` libraries by how the Python files in `sources` use them.

    `links` has all of the package's libraries, each with the file names that it links.
    """
    paths = {_module_of(path): path for path in sources if not path.startswith(_strays(sources))}
    parsed: dict[str, _Module] = {}

    def module(name: str) -> _Module:
        if name not in parsed:
            parsed[name] = _Module(paths[name], sources[paths[name]])
        return parsed[name]

    outermost = _outermost(paths)
    reached = list(outermost)
    for name in reached:
        reached += sorted(module(name).certain.imported.intersection(paths).difference(reached))
    loaded = {library for library in links if any(module(name).certain.loads(library) for name in reached)}
    needed, optional = set(loaded), set()
    for library in set(asked) - _with_linked(loaded, links):
        stem = library.rpartition("/")[2].partition(".")[0]
        sign = re.compile(rf"\b{re.escape(stem)}\b|{_LIBRARY_PATTERN.pattern}".encode())
        naming = [module(name) for name, path in paths.items() if sign.search(sources[path])]
        if stem.removeprefix("lib") in outermost:  # libxgboost is what xgboost is for, however it is loaded
            needed.add(library)
        elif loaded or any(module(name).all.names(library) for name in reached):
            optional.add(library)
        elif sum(each.certain.loads(library) for each in naming) >= _MANY_USERS:
            needed.add(library)
        elif any(each.all.names(library) for each in naming):
            optional.add(library)
    needed = _with_linked(needed, links)
    return LibraryUse(frozenset(needed), frozenset(_with_linked(optional, links) - needed))


def _strays(sources: Collection[str]) -> tuple[str, ...]:
    """How the names start of what careless wheels install beside their package."""
    return () if all(path.startswith(_STRAYS) for path in sources) else _STRAYS


def _outermost(paths: Mapping[str, str]) -> list[str]:
    """The packages that users import, those in a namespace too; failing that, the lone modules."""
    packages = [name for name, path in paths.items() if path.endswith("/__init__.py")]
    inner = tuple(f"{name}." for name in packages)
    return [name for name in packages if not name.startswith(inner)] or [n for n in paths if "." not in n]


def _with_linked(libraries: Collection[str], links: Mapping[str, Collection[str]]) -> set[str]:
    found = list(libraries)
    for library in found:
        found += [
            other for other in links if other.rpartition("/")[2] in links[library] and other not in found
        ]
    return set(found)
