"""The files of a project that say something about its environment, without its data."""

from __future__ import annotations

import os
import posixpath
import re
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.spec.documents import read_text

_CODE = (".py", ".pyx", ".cu", ".sh", ".toml")
_TEXT = (".md", ".rst", ".txt", ".in", ".yml", ".yaml", ".cfg", "dockerfile")
_SKIPPED = re.compile(r"\..*|__pycache__|node_modules|site-packages|.*\.egg-info")
ENVIRONMENT_MARKS = {"conda-meta", "pyvenv.cfg"}
_ASIDE = re.compile(
    r"(?:^|/)(?:docs?|tests?|testing|test_\w+|examples?|notebooks|benchmarks?|build|contrib|projects|deploy\w*"
    r"|third.?party|3rd.?party|extern(?:al)?|vendor)(?:/|$)",
    re.I,
)
# A data set shows itself by so many entries, or so many folders in a row, without any code.
_ENTRIES_WITHOUT_CODE, _FOLDERS_WITHOUT_CODE = 300, 60


def is_aside(path: str) -> bool:
    """Whether the path leads through docs, tests, examples or other people's code."""
    return bool(_ASIDE.search(path))


def join(folder: str, path: str) -> str:
    """Paths in a project start at its root, which is the empty one."""
    joined = posixpath.normpath(posixpath.join(folder, path.replace("\\", "/")))
    return "" if joined == "." else joined


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def basename(path: str) -> str:
    return path.rpartition("/")[2]


class Tree:
    def __init__(self, root: Path) -> None:
        self.root = Path(os.path.abspath(root))
        self.folders: dict[str, list[str]] = {}  # the names of each one's files
        self._walk("", _FOLDERS_WITHOUT_CODE)
        paths = (f"{folder}/{name}".lstrip("/") for folder, names in self.folders.items() for name in names)
        self.files = dict.fromkeys(sorted(paths, key=lambda path: path.count("/")))  # the nearest first

    def _walk(self, folder: str, patience: int) -> int:
        """Return how many more folders without code are worth a look."""
        entries: list[os.DirEntry[str]] = []
        with suppress(OSError), os.scandir(self.root / folder) as listing:
            entries = list(islice(listing, _ENTRIES_WITHOUT_CODE))
            has_code = not folder or any(entry.name.endswith(_CODE) for entry in entries)
            if has_code:
                entries += listing
            elif len(entries) == _ENTRIES_WITHOUT_CODE:
                return patience - 1
        if not entries or (folder and any(entry.name in ENVIRONMENT_MARKS for entry in entries)):
            return patience - 1
        kept = (
            entry for entry in entries if entry.name.lower().endswith(_CODE + _TEXT) or "." not in entry.name
        )
        self.folders[folder] = sorted(entry.name for entry in kept if entry.is_file())
        inner = sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
        # Beside code each folder gets a look, unless there are as many as a data set has classes.
        is_each_seen = has_code and len(inner) < _ENTRIES_WITHOUT_CODE
        left = _FOLDERS_WITHOUT_CODE if has_code else patience - 1
        for name in sorted(inner, key=lambda name: any(map(str.isdigit, name))):
            if not _SKIPPED.fullmatch(name) and (is_each_seen or left > 0):
                left = self._walk(join(folder, name), _FOLDERS_WITHOUT_CODE if is_each_seen else left)
        return patience if has_code else left

    def within(self, folder: str) -> list[str]:
        return [join(folder, name) for name in self.folders.get(folder, ())]

    def named(self, pattern: str) -> list[str]:
        """The files other than Python's whose whole path matches, in any letter case."""
        return list(filter(re.compile(pattern, re.I).fullmatch, self._others))

    @cached_property
    def _others(self) -> list[str]:
        return [path for path in self.files if not path.endswith(".py")]

    def text(self, path: str) -> str:
        """Empty for a file that is missing, too large or no text."""
        try:
            return read_text(self.root / path) if (self.root / path).is_file() else ""
        except Refusal:
            return ""

    def find(self, path: str, start: str) -> str | None:
        """What a command run in `start` means by `path`. People leave out a `cd`, or name their clone."""
        path = re.sub(r"^(?:\$\{?\w+\}?|/\w+)/", "", path)
        known = (join(start, path), join("", path), join("", path.partition("/")[2] or path))
        if found := [each for each in known if each in self.files or each in self.folders]:
            return found[0]
        ending = f"/{join('', path)}"
        matches = [each for each in (*self.files, *self.folders) if each.endswith(ending)]
        return matches[0] if len(matches) == 1 and not is_aside(matches[0].removesuffix(ending)) else None
