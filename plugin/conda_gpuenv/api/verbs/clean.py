"""Free our cache of what no environment uses. conda's and uv's caches are theirs to clean."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from conda_gpuenv.api._pipeline.environments import known_environments
from conda_gpuenv.api._pipeline.holding import installed_lock
from conda_gpuenv.api.values import Result, require_consent
from conda_gpuenv.install.undo import snapshot
from conda_gpuenv.install.wheel_cache import entry_name
from conda_gpuenv.models.findings import Code, Finding, Refusal, warning
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.prefix.record import Record, read_record
from conda_gpuenv.storage import cache_dir

# Every entry is named by a hash. The cache may have been put into a folder that holds other files too.
_ENTRY = re.compile(r"[0-9a-f]{12,}(-[0-9a-f]+)?(\.(json|log|tar))?")
_FOLDERS = ("wheels", "builds", "checkouts", "logs", "stubs")
_MEMO = re.compile(r"[0-9a-f]{32}\.json")  # from `storage.remember`, in a folder for each kind


@dataclass(frozen=True)
class CleanResult(Result):
    """What was removed. Given to `confirm`, or after a dry run, what would be."""

    folder: Path
    entries: dict[Path, int]  # with their bytes

    @property
    def total_bytes(self) -> int:
        return sum(self.entries.values())


def clean(
    *, everything: bool = False, dry_run: bool = False, confirm: Callable[[CleanResult], bool] | None = None
) -> CleanResult:
    """Remove the downloads, builds and checkouts that no known environment holds, and the logs.

    With `everything`, also those that one holds, and the small records of scans, solves and index pages.
    """
    folder, findings = cache_dir().absolute(), list[Finding]()
    used = set() if everything else set(_in_use(findings))
    entries = [entry for entry in sorted(folder.glob("*/*")) if _goes(entry, used, everything)]
    result = CleanResult(tuple(findings), folder, {entry: _size(entry) for entry in entries})
    if entries and not dry_run:
        require_consent(confirm, result)
        for entry in entries:
            snapshot.remove(entry)
    return result


def _in_use(findings: list[Finding]) -> Iterator[str]:
    """The names of entries, and of built packages with their versions."""
    for prefix in known_environments():
        try:
            record = read_record(prefix) or Record()
        except (Refusal, OSError):
            findings.append(
                warning(Code.INVALID_FILE, f"{prefix} cannot be read, so it counts as using nothing.")
            )
            continue
        lock = installed_lock(prefix)
        hashes = [package.sha256 for plan in (lock.plans() if lock else ()) for package in plan.pip]
        for identity in filter(None, (*record.pip.values(), *hashes)):
            yield from (entry_name(identity), f"{identity}.tar")
        yield from (
            f"{n} {wheel.version}" for n, wheel in Environment(prefix).wheels.items() if n in record.pip
        )


def _goes(entry: Path, used: set[str], everything: bool) -> bool:
    kind = entry.parent.name
    if _MEMO.fullmatch(entry.name):
        return everything
    if kind == "stand-ins":  # from the first releases
        return (entry / "modules").is_dir()
    if kind not in _FOLDERS or not _ENTRY.fullmatch(entry.name):
        return False
    if kind == "builds":
        names = (wheel.name.split("-") for wheel in entry.glob("*-*-*.whl"))
        return used.isdisjoint(f"{canonicalize_name(name)} {version}" for name, version, *_ in names)
    return entry.name not in used and (everything or kind != "stubs")


def _size(entry: Path) -> int:
    files = (entry / name for name in snapshot.files(entry)) if snapshot.is_folder(entry) else [entry]
    return sum(os.lstat(file).st_size for file in files)
