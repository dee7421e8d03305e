"""Models of the two dynamic loaders: which file each library name gives, without loading anything."""

from __future__ import annotations

import fnmatch
import os
import re
import shutil
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from enum import Enum
from functools import cache
from pathlib import Path

from conda_gpuenv.catalog.lookup import SCANNER
from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.processes import run
from conda_gpuenv.scan.reader import Binary, read_binary
from conda_gpuenv.storage import recall, remember


class Route(str, Enum):
    """The step of the search that found a file."""

    PRELOADED = "loaded first"
    RPATH = "RPATH"
    LIBRARY_PATH = "LD_LIBRARY_PATH"
    RUNPATH = "RUNPATH"
    BESIDE = "DLL folder"
    PATH = "PATH"
    SYSTEM = "system"


@dataclass(frozen=True)
class Loaded:
    path: Path  # as it was found: $ORIGIN is a link's folder, not its target's
    route: Route
    binary: Binary | None  # None for a file that is no library
    parent: Loaded | None = None  # the file that links it; one opened by name has none


@dataclass(frozen=True)
class LoadRequest:
    """One search for a library name. `answer` is None if it failed."""

    name: str
    requester: Path
    answer: Loaded | None
    linked: bool  # else opened by name


class Process(ABC):
    """The libraries of one process. A name that is loaded already is never searched for again."""

    def __init__(self) -> None:
        # Files that Python code loads by path before anything asks for their names.
        self.preloaded: dict[str, Path] = {}
        self.requests: list[LoadRequest] = []
        self._by_name: dict[str, Loaded] = {}
        self._by_file: dict[Path, Loaded] = {}

    @property
    def loaded(self) -> list[Loaded]:
        return list(self._by_file.values())

    def load(self, path: Path) -> Loaded:
        """Load a file by its path, and all that it links."""
        pending: deque[Loaded] = deque()
        loaded = self._register(path, Route.PRELOADED, None, pending)
        self._link(pending)
        return loaded

    def open(self, name: str, caller: Loaded) -> Loaded | None:
        """Model a `dlopen(name)` by `caller`. Return the file that it gets, or None."""
        pending: deque[Loaded] = deque()
        answer = self._request(name, caller, pending, linked=False)
        self._link(pending)
        return answer

    def link(self, name: str, requester: Loaded) -> None:
        """Link one of the names that `requester` needs."""
        pending: deque[Loaded] = deque()
        self._request(name, requester, pending, linked=True)
        self._link(pending)

    def link_optional(self, path: Path, names: Iterable[str]) -> None:
        """Link `names` for a module that may never be imported. A name that is not found is no failure."""
        first, requester = len(self.requests), Loaded(path, Route.PRELOADED, try_read_binary(path))
        for name in names:
            self.link(name, requester)
        self.requests[first:] = [request for request in self.requests[first:] if request.answer]

    def _link(self, pending: deque[Loaded]) -> None:
        while pending:  # breadth first, as the real ones go
            requester = pending.popleft()
            for name in requester.binary.needed if requester.binary else ():
                self._request(name, requester, pending, linked=True)

    def _request(
        self, name: str, requester: Loaded, pending: deque[Loaded], *, linked: bool
    ) -> Loaded | None:
        answer = self._by_name.get(self._key(name))
        if answer is None and (found := next(self._candidates(name, requester, linked), None)):
            answer = self._register(*found, requester if linked else None, pending)
            self._by_name[self._key(name)] = answer
        self.requests.append(LoadRequest(name, requester.path, answer, linked))
        return answer

    def _candidates(self, name: str, requester: Loaded, linked: bool) -> Iterator[tuple[Path, Route]]:
        for key, path in self.preloaded.items():
            if self._key(key) == self._key(name):
                # Where LD_PRELOAD has taken its soname, the file is left alone.
                binary = try_read_binary(path)
                earlier = self._by_name.get(binary.soname or "") if binary else None
                yield earlier.path if earlier else path, Route.PRELOADED
        yield from self._search(name, requester, linked=linked)

    def _register(self, path: Path, route: Route, parent: Loaded | None, pending: deque[Loaded]) -> Loaded:
        file = path.resolve()
        if file not in self._by_file:
            loaded = self._by_file[file] = Loaded(path, route, try_read_binary(path), parent)
            if name := self._own_name(loaded):
                self._by_name.setdefault(self._key(name), loaded)
            pending.append(loaded)
        return self._by_file[file]

    def _key(self, name: str) -> str:
        return name

    @abstractmethod
    def _own_name(self, loaded: Loaded) -> str | None:
        """Return the name under which later requests find a loaded file."""

    @abstractmethod
    def _search(self, name: str, requester: Loaded, *, linked: bool) -> Iterator[tuple[Path, Route]]:
        """Yield every file that could answer `name`, in the loader's order."""


class LinuxProcess(Process):
    """glibc's order: RPATH, LD_LIBRARY_PATH, RUNPATH, the cache, the default folders."""

    def __init__(self, executable: Path, library_path: Sequence[Path], preload: Iterable[str] = ()) -> None:
        super().__init__()
        self._library_path = library_path
        # Only for the executable is $ORIGIN the folder of the file itself.
        self._main = Loaded(executable.resolve(), Route.PRELOADED, try_read_binary(executable))
        for name in preload:
            self.open(name, self._main)
        self._link(deque([self._main]))

    def _own_name(self, loaded: Loaded) -> str | None:
        return loaded.binary.soname if loaded.binary else None

    def _search(self, name: str, requester: Loaded, *, linked: bool) -> Iterator[tuple[Path, Route]]:
        places = [(Path(name), Route.PRELOADED)] if "/" in name else self._places(name, requester)
        for path, route in places:
            if os.path.isfile(path) and _may_load(requester.path, path):
                yield path, route

    def _places(self, name: str, requester: Loaded) -> Iterator[tuple[Path, Route]]:
        runpath = _expand(requester.binary.runpath, requester) if requester.binary else []
        if not runpath:  # a RUNPATH switches off every RPATH, the executable's too
            for link in (*_with_parents(requester), self._main):
                if link.binary and not link.binary.runpath:
                    yield from ((folder / name, Route.RPATH) for folder in _expand(link.binary.rpath, link))
        yield from ((folder / name, Route.LIBRARY_PATH) for folder in self._library_path)
        yield from ((folder / name, Route.RUNPATH) for folder in runpath)
        yield from ((path, Route.SYSTEM) for path in system_files(name))


class WindowsProcess(Process):
    """Python 3.8 and later link modules without PATH; a library opened by name gets the classic order."""

    def __init__(self, executable: Path, path: Sequence[Path], added: Sequence[Path] = ()) -> None:
        """`added` are the folders given to `os.add_dll_directory`."""
        super().__init__()
        self._home, self._path, self._added = executable.parent, path, added
        self._listings: dict[Path, dict[str, Path]] = {}
        root = os.environ.get("SYSTEMROOT")
        self._system = [Path(root, "System32"), Path(root)] if root else []

    def _key(self, name: str) -> str:
        return name.lower()

    def _own_name(self, loaded: Loaded) -> str:
        return loaded.path.name

    def _search(self, name: str, requester: Loaded, *, linked: bool) -> Iterator[tuple[Path, Route]]:
        *_, first = _with_parents(requester)
        if linked and first.route is Route.PRELOADED:
            steps = [
                ([first.path.parent, self._home, *self._added], Route.BESIDE),
                (self._system[:1], Route.SYSTEM),
            ]
        else:
            steps = [([self._home], Route.BESIDE), (self._system, Route.SYSTEM), ([*self._path], Route.PATH)]
        for folders, route in steps:
            for folder in folders:
                if path := self._listing(folder).get(name.lower()):
                    yield path, route

    def _listing(self, folder: Path) -> dict[str, Path]:
        if folder not in self._listings:
            self._listings[folder] = {name.lower(): folder / name for name in names_in(folder)}
        return self._listings[folder]


def names_in(folder: Path) -> list[str]:
    """List a folder of a search path. One that is absent or unreadable counts as empty."""
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def system_files(name: str) -> list[Path]:
    """Return the paths that glibc tries last for `name`: its cache, then its default folders."""
    defaults = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")
    return [*_cache().get(name, ()), *(Path(folder, name) for folder in defaults)]


def system_has(pattern: str) -> bool:
    """Whether the system has a library whose name fits `pattern`."""
    return bool(fnmatch.filter(_cache(), pattern)) or any(map(Path.is_file, system_files(pattern)))


@cache
def _cache() -> dict[str, list[Path]]:
    entries: dict[str, list[Path]] = {}
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin:/bin:/usr/bin")
    listing = run([ldconfig, "-p"], seconds=60).raw if ldconfig else b""
    for name, path in re.findall(r"^\t(\S+) \(.*\) => (.+)$", os.fsdecode(listing), re.MULTILINE):
        entries.setdefault(name, []).append(Path(path))
    return entries


def try_read_binary(path: Path) -> Binary | None:
    """Read a library's headers. Return None for a file that is absent, damaged or no library."""
    try:
        state = path.stat()
        return _read_once(str(path.resolve()), state.st_ino, state.st_size, state.st_mtime_ns)
    except (Refusal, OSError):
        return None


@cache
def _read_once(path: str, *state: int) -> Binary:
    """Read headers through a cache on disk, which halves the doctor's time."""
    key = [SCANNER, path, *state]
    if fields := recall("binaries", key):
        fields |= {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
        return Binary(**fields)
    binary = read_binary(Path(path))
    remember("binaries", key, asdict(binary))
    return binary


def _may_load(requester: Path, library: Path) -> bool:
    """The loader skips a library for another architecture."""
    own, other = _architecture(requester), _architecture(library)
    return own is None or other is None or own == other


def _architecture(path: Path) -> bytes | None:
    """Return an ELF file's word size and processor."""
    try:
        with path.open("rb") as stream:
            header = stream.read(20)
    except OSError:
        return None
    return header[4:5] + header[18:20] if header.startswith(b"\x7fELF") else None


def _with_parents(loaded: Loaded | None) -> Iterator[Loaded]:
    while loaded:
        yield loaded
        loaded = loaded.parent


def _expand(entries: Iterable[str], owner: Loaded) -> list[Path]:
    origin = str(owner.path.parent)
    return [Path(entry.replace("${ORIGIN}", origin).replace("$ORIGIN", origin)) for entry in entries]
