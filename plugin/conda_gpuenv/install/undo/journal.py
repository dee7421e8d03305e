"""What is on disk about an unfinished change to a prefix, and undoing the change from it.

Paths are written into installed files, so the work must happen in place. The journal holds a snapshot
of the old state, the paths that the change has claimed, and the time at which it last ran. The last two
tell the change from what the user did after a power cut.
"""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import filterfalse
from pathlib import Path

from conda_gpuenv.install.undo import snapshot
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.prefix.pins import OURS, PINNED
from conda_gpuenv.storage import is_written_in_place

JOURNAL = ".gpuenv-journal"
KEPT = ".gpuenv-kept"  # the user's versions of files that had to be put back
OWN_FOLDERS = (JOURNAL, KEPT)


class Journal:
    def __init__(self, prefix: Path) -> None:
        self.prefix = snapshot.long_path(os.path.realpath(prefix))
        self.folder = self.prefix / JOURNAL
        self.lock = self.folder / "lock"
        self.created = self.folder / "created"  # marks a prefix that did not exist
        self.heartbeat = self.folder / "heartbeat"
        self._before = self.folder / "before"  # the old state; while it exists, the change is not final
        self._cleared = self.folder / "cleared"  # marks a change that starts from an empty prefix
        self._claims = self.folder / "claims"
        self._deferred = self.folder / "deferred"  # lists the folders that the snapshot does not hold yet
        self._outside = self.folder / "outside"  # the old state of claimed files behind symbolic links

    @property
    def is_open(self) -> bool:
        return self._before.is_dir()

    @property
    def is_first_install(self) -> bool:
        return self.is_open and not snapshot.entries(self._before)

    @property
    def is_replacing(self) -> bool:
        return self.is_open and not self.is_first_install

    def begin(self, *, empty: bool = False, deferred: Iterable[Path] = ()) -> None:
        """Take a snapshot of the present state. With `empty`, undoing leaves nothing.

        A `deferred` folder joins it only when a path in it is claimed.
        """
        self._write_list(self._deferred, filterfalse(os.path.isabs, self._names(deferred)))
        saving = Path(tempfile.mkdtemp(dir=self.folder))
        self.heartbeat.touch()
        if empty:
            self._cleared.touch()
        else:
            snapshot.mirror(self.prefix, saving, self._left_alone(self.prefix))
        (self.folder / "began").touch()
        saving.rename(self._before)

    def clear(self) -> None:
        """Empty the prefix."""
        self._cleared.touch()
        for entry in snapshot.entries(self.prefix, OWN_FOLDERS).values():
            snapshot.remove(entry.path)

    def claim(self, paths: Iterable[str | Path], *, made: bool = False) -> None:
        """Note the files that are about to be written or removed, or that were `made` where none stood."""
        names = self._names(paths) - self._claimed()
        self._take_in(names)
        absent = set()  # outside the snapshot: new folders
        for name in filter(os.path.isabs, names):
            absent |= {f"{folder}{os.sep}" for folder in Path(name).parents if not folder.exists()}
            if not made:
                snapshot.put(Path(name), self._saved(name), copy=is_written_in_place(Path(name)))
        self._claims.mkdir(exist_ok=True)
        self._write_list(self._claims / os.urandom(8).hex(), [*names, *absent])

    def _write_list(self, path: Path, names: Iterable[str]) -> None:
        """It must outlast a power cut."""
        with tempfile.NamedTemporaryFile("w", dir=self.folder, delete=False) as listing:
            json.dump(list(names), listing)
            listing.flush()
            os.fsync(listing.fileno())
        os.replace(listing.name, path)

    def _deferred_folders(self) -> set[str]:
        return set(json.loads(self._deferred.read_bytes())) if self._deferred.exists() else set()

    def _take_in(self, names: set[str]) -> None:
        """Add the deferred folders that hold `names` to the snapshot. Some file systems ignore case."""
        deferred = self._deferred_folders()
        folders = {*map(os.path.dirname, names)} if deferred else ()
        above = {str(each).casefold() for folder in folders for each in (Path(folder), *Path(folder).parents)}
        above |= {name.casefold() for name in names}
        reached = {folder for folder in deferred if folder.casefold() in above}
        for folder in reached:
            (self._before / folder).mkdir(exist_ok=True)
            snapshot.mirror(self.prefix / folder, self._before / folder)
            shutil.copymode(self.prefix / folder, self._before / folder)
        if reached:
            self._write_list(self._deferred, deferred - reached)

    def keep(self, paths: Iterable[str]) -> list[str]:
        """Bring back those of `paths` that the change removed. Returns those that it gave other content."""
        overwritten = []
        for name in sorted(self._names(paths) & self._claimed()):
            saved, path = self._saved(name), self.prefix / name
            if not os.path.lexists(path):
                snapshot.put(saved, path)
            elif os.path.lexists(saved) and not snapshot.is_same(saved, path):
                overwritten.append(name)
        return overwritten

    def finalise(self) -> None:
        """Make the present state final, with one atomic rename."""
        self._before.rename(self.folder / f"spent-{os.urandom(4).hex()}")

    def tidy(self) -> None:
        for entry in snapshot.entries(self.folder, (self.lock.name, self.created.name)).values():
            with suppress(OSError):  # Windows keeps a library that is in use; a later run removes it
                snapshot.remove(entry.path)

    def undo(self) -> list[str]:
        """Undo a change that has just ended. Returns the files that were edited in place: they stay so."""
        snapshot.mirror(self._before, self.prefix, self._left_alone(self._before))
        self._put_back(set(filter(os.path.isabs, self._touched())))
        began, now = _modified(self.folder / "began"), time.time()
        written = [
            name
            for name in snapshot.files(self._before)
            if began < _modified(self._before / name) <= now and (self._before / name).lstat().st_size
        ]
        self.finalise()
        return written

    def undo_later(self) -> Path | None:
        """Put back what the change did, and leave what has been done since.

        Returns the folder that holds the later versions of files that had to be put back all the same.
        """
        claimed, ended = self._touched(), _modified(self.heartbeat)
        skipped = self._left_alone(self._before)
        old, new = set(snapshot.files(self._before, skipped)), set(snapshot.files(self.prefix, skipped))
        names = {n for n in old | new | claimed if not snapshot.is_same(self._saved(n), self.prefix / n)}

        def is_ours(name: str) -> bool:
            path = self.prefix / name
            # A hard link keeps its old mtime, but not its ctime. A removal shows in the folder's.
            status = next(place for place in (path, *path.parents) if os.path.lexists(place)).lstat()
            return name in claimed or max(status.st_mtime, status.st_ctime) <= ended or _is_bytecode(name)

        later = {name for name in names if not is_ours(name)}
        # Work on a new environment has no place in the old one. Version 0.1 wrote no heartbeat.
        if ended and not self._cleared.exists():
            later |= self._installed_among(later)
            if os.path.normpath(PINNED) in later:
                later.add(os.path.normpath(OURS))
            names -= later
        kept = self.prefix / KEPT / time.strftime(f"%Y%m%d-%H%M%S-{os.urandom(2).hex()}")
        for name in names:
            path = self.prefix / name
            is_users = (name in later or _modified(path) > ended) and not _is_bytecode(name)
            if is_users and os.path.lexists(path) and not snapshot.is_folder(path):
                snapshot.put(path, kept / _without_anchor(name))
        self._put_back(names)
        if self._cleared.exists():  # only folders can differ by now
            snapshot.mirror(self._before, self.prefix, skipped)
        self.finalise()
        return kept if kept.exists() else None

    def _installed_among(self, later: set[str]) -> set[str]:
        """All files of the packages that were installed later, and of the versions that they replaced."""
        now, before, found = Environment(self.prefix), Environment(self._before), set()
        pairs = [(now.conda_packages, before.conda_packages), (now.wheels, before.wheels)]
        for present, earlier in pairs:
            for package in present.values():
                marks = (package.metadata, package.metadata / "RECORD")
                if later & self._names(marks):
                    found |= self._names(package.root / file for file in package.files)
                    if replaced := earlier.get(package.name):
                        paths = [replaced.metadata, *(replaced.root / file for file in replaced.files)]
                        found |= {os.path.relpath(path, self._before) for path in paths}
        return found

    def _put_back(self, names: set[str]) -> None:
        """Restore the named paths. Removals come first: a file and a folder may have changed places."""
        saved = {name for name in names if os.path.lexists(self._saved(name))}
        saved = {name for name in saved if not snapshot.is_folder(self._saved(name))}
        for name in sorted(names - saved, reverse=True):
            path = self.prefix / name
            if not snapshot.is_folder(path):
                snapshot.remove(path)
            new_folders = [path] if name.endswith(os.sep) else []
            if not os.path.isabs(name):
                new_folders = [self.prefix / f for f in Path(name).parents if not (self._before / f).is_dir()]
            for folder in new_folders:
                if _holds_only_bytecode(folder):
                    shutil.rmtree(folder, ignore_errors=True)
        for name in saved:
            snapshot.put(self._saved(name), self.prefix / name)

    def _names(self, paths: Iterable[str | Path]) -> set[str]:
        """Relative to the prefix, or absolute where a symbolic link leads out of it."""
        real = cache(lambda folder: snapshot.long_path(os.path.realpath(folder)))
        found = (os.path.join(real(folder), name) for folder, name in map(os.path.split, paths))
        return {path.removeprefix(f"{self.prefix}{os.sep}") for path in found}

    def _claimed(self) -> set[str]:
        return {name for listing in self._claims.glob("*") for name in json.loads(listing.read_bytes())}

    def _touched(self) -> set[str]:
        """The claimed paths, and the names under which conda holds the files that it is unlinking."""
        claimed = self._claimed()
        return claimed | {f"{name}.c~" for name in claimed if not name.endswith(os.sep)}

    def _saved(self, name: str) -> Path:
        return (self._outside if os.path.isabs(name) else self._before) / _without_anchor(name)

    def _left_alone(self, state: Path) -> tuple[str, ...]:
        """Return the folders that no snapshot holds. In base these include `envs` and `pkgs`."""
        is_base = (state / "condabin").is_dir() or not self.heartbeat.exists()  # 0.1 never kept the two
        return (*OWN_FOLDERS, *self._deferred_folders(), *(("envs", "pkgs") if is_base else ()))


def _without_anchor(name: str) -> Path:
    return Path(name).relative_to(Path(name).anchor)


def _modified(path: Path) -> float:
    return path.lstat().st_mtime if os.path.lexists(path) else 0


def _is_bytecode(name: str) -> bool:
    return "__pycache__" in Path(name).parts


def _holds_only_bytecode(folder: Path) -> bool:
    return snapshot.is_folder(folder) and set(os.listdir(folder)) <= {"__pycache__"}
