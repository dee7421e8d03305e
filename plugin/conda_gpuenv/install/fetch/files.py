"""Fetch a plan's files in parallel, from the caches, a download folder or the network."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

from conda_gpuenv.indexes.download import Advance, Checksum
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.install import wheel_cache
from conda_gpuenv.install.fetch import conda_cache
from conda_gpuenv.install.fetch.channels import check_locked_channels, checksum, download_package
from conda_gpuenv.install.locks import locked
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.install.space import reporting_a_full_disk, require_space
from conda_gpuenv.models.findings import Code, Finding, Refusal
from conda_gpuenv.models.plan import CondaPackage, PipPackage, Plan
from conda_gpuenv.wording import counted

_THREADS = 6
# An archive and its contents take at least this many times the archive. GPU packages take about 4.
_GROWTH = 3


@dataclass(frozen=True)
class Fetched:
    conda: Mapping[str, Path]  # name → its unpacked folder
    pip: Mapping[str, Path]  # name → its wheel or sdist
    plan: Plan  # with the sha256 of each of those
    folder: Path | None = None  # the download folder, for what may be needed later


@dataclass(frozen=True)
class _Job:
    package: CondaPackage | PipPackage
    folder: Path  # on the disk that it fills
    work: Callable[[Advance], None]


def _next(results: SimpleQueue[BaseException | None]) -> BaseException | None:
    while True:  # on Windows, Ctrl-C does not end a wait that has no limit
        with suppress(Empty):
            return results.get(timeout=0.5)


def _next_job(take: Callable[[], _Job]) -> _Job | None:
    try:
        return take()
    except IndexError:
        return None


def _run_all(jobs: Sequence[_Job], progress: Progress, growth: int) -> None:
    """Run the jobs until one fails. The threads are daemons, so Ctrl-C never waits.

    Large files keep the network and the inflater busy, and small ones Python, so both kinds run at once.
    """
    if not jobs:
        return
    require_space((job.folder, job.package.size * growth) for job in jobs)
    waiting = deque(sorted(jobs, key=lambda job: job.package.size))
    results: SimpleQueue[BaseException | None] = SimpleQueue()
    stopped = threading.Event()

    def work_through(take: Callable[[], _Job], advance: Advance) -> None:
        def tick(count: int = 0) -> None:
            if stopped.is_set():
                raise CancelledError  # an Exception, so that it passes through a pool of threads
            advance(count)

        try:
            while job := _next_job(take):
                tick()
                with locked(job.folder / f".{job.package.filename}.lock", tick):
                    job.work(tick)
                results.put(None)
        except BaseException as error:
            results.put(error)

    total = sum(job.package.size for job in jobs)
    with progress.step(f"Fetching {counted(jobs, 'package')}", total) as advance:
        try:
            for number in range(min(_THREADS + 1, len(jobs))):
                take = waiting.pop if number < _THREADS else waiting.popleft  # the last takes the smallest
                threading.Thread(target=work_through, args=(take, advance), daemon=True).start()
            with reporting_a_full_disk("fetching packages"):
                for _ in jobs:
                    if error := _next(results):
                        raise error
        finally:
            stopped.set()


def _files(plan: Plan, only: Collection[str] | None = None) -> list[CondaPackage | PipPackage]:
    packages: list[CondaPackage | PipPackage] = [*plan.conda]
    packages += [package for package in plan.pip if package.kind in ("wheel", "sdist")]
    for package in packages:
        names = [package.filename, package.name, package.version, getattr(package, "build", "")]
        if not package.filename or any(set(name) & set("/\\") for name in names):
            message = f"The package {package.name} has an unusable name or file name: {package.filename!r}."
            raise Refusal.of(Code.INVALID_FILE, message, "Lock again.")
    return [package for package in packages if only is None or package.name in only]


def _checksum(package: CondaPackage | PipPackage) -> Checksum:
    return checksum(package) if isinstance(package, CondaPackage) else Checksum(package.sha256)


def _taken_from(folder: Path | None, package: CondaPackage | PipPackage) -> Path | None:
    """The package's file in a download folder, however the folder has been rearranged."""
    if folder is None:
        return None
    named = [path for path in folder.absolute().glob(f"**/{package.filename}") if path.is_file()]
    found = next(filter(_checksum(package).matches, named), None)
    if named and not found:
        message = f"{named[0]} does not have the planned hash."
        raise Refusal.of(Code.HASH_MISMATCH, message, "Copy it again, or download the folder again.")
    return found


class _Fetcher:
    def __init__(self, network: Network, plan: Plan, folder: Path | None) -> None:
        self.network, self.plan, self.folder = network, plan, folder
        self.conda: dict[str, Path] = {}
        self.pip: dict[str, Path] = {}

    def find(self, package: CondaPackage | PipPackage) -> bool:
        if isinstance(package, CondaPackage):
            found, places = conda_cache.find_unpacked(package), self.conda
        else:
            found, places = wheel_cache.find_file(package), self.pip
        if found:
            places[package.name] = found
        return bool(found)

    def job(self, package: CondaPackage | PipPackage) -> _Job:
        if isinstance(package, CondaPackage):
            cache = conda_cache.writable_cache()
            return _Job(package, cache, partial(self._add_conda, package, cache))
        return _Job(package, wheel_cache.wheel_folder(), partial(self._add_pip, package))

    def _add_conda(self, package: CondaPackage, cache: Path, advance: Advance) -> None:
        if self.find(package):  # another command fetched it while we waited
            return
        archive = conda_cache.find_archive(package) or _taken_from(self.folder, package)
        if archive:
            advance(package.size)
        else:
            download_package(self.network, package, archive := cache / package.filename, advance)
        self.conda[package.name] = conda_cache.unpack(package, archive, cache)

    def _add_pip(self, package: PipPackage, advance: Advance) -> None:
        if self.find(package):
            return
        if given := _taken_from(self.folder, package):
            package = replace(package, url=given.as_uri())
        self.pip[package.name] = wheel_cache.add_file(self.network, package, advance)

    def result(self) -> Fetched:
        conda = [
            replace(p, sha256=conda_cache.cached_record(self.conda[p.name])["sha256"])
            if p.name in self.conda and not p.sha256
            else p
            for p in self.plan.conda
        ]
        pip = [
            replace(p, sha256=wheel_cache.published_sha256(self.pip[p.name]))
            if p.name in self.pip and not p.sha256
            else p
            for p in self.plan.pip
        ]
        plan = replace(self.plan, conda=tuple(conda), pip=tuple(pip))
        return Fetched(self.conda, self.pip, plan, self.folder)


def fetch(
    plan: Plan,
    network: Network,
    progress: Progress,
    *,
    only: Collection[str] | None = None,
    folder: Path | None = None,
) -> Fetched:
    """Put the plan's packages, or those named in `only`, into the caches. `folder` is from `download_to`."""
    if folder and not folder.is_dir():
        message = f"The download folder {folder} does not exist."
        raise Refusal.of(Code.INVALID_FILE, message, "`conda gpuenv export` makes one.")
    check_locked_channels(plan.conda)
    fetcher = _Fetcher(network, plan, folder)
    missing = [package for package in _files(plan, only) if not fetcher.find(package)]
    try:
        _run_all([fetcher.job(package) for package in missing], progress, _GROWTH)
    except Refusal as refusal:
        if folder and refusal.findings[0].code is Code.SOURCE_UNREACHABLE:
            message = f"The download folder {folder} lacks a package of this plan."
            hint = "Download it again, for this lock and target."
            raise Refusal(Finding(Code.SOURCE_UNREACHABLE, message, hint), *refusal.findings) from None
        raise
    return fetcher.result()


def _save(network: Network, package: CondaPackage | PipPackage, target: Path, advance: Advance) -> None:
    if isinstance(package, CondaPackage):
        cached = conda_cache.find_archive(package)
        package = replace(package, url=cached.as_uri()) if cached else package
        download_package(network, package, target, advance)
    else:
        cached = wheel_cache.find_whole(package)
        package = replace(package, url=cached.as_uri()) if cached else package
        wheel_cache.download_file(network, package, target, advance)


def download_to(plan: Plan, network: Network, progress: Progress, folder: Path) -> list[Finding]:
    """Put the plan's files into a folder, which several plans may share, for `fetch` to take elsewhere."""
    jobs = []
    for package in _files(plan):
        place = f"conda/{package.subdir}" if isinstance(package, CondaPackage) else f"pip/{package.origin}"
        target = folder.joinpath(*(part for part in place.split("/") if part != ".."), package.filename)
        if not _checksum(package).matches(target):
            jobs.append(_Job(package, target.parent, partial(_save, network, package, target)))
    findings: list[Finding] = []
    if any(package.kind != "wheel" for package in plan.pip):
        from conda_gpuenv.install.fetch.for_builds import TOOLS, prepare_builds  # slow to import

        _run_all(jobs, progress, growth=1)
        with progress.step("Finding what the builds require"):
            tools, findings = prepare_builds(_with_sdists_in(folder, plan), network, folder)
        jobs = [
            _Job(p, folder / TOOLS, partial(_save, network, p, folder / TOOLS / p.filename)) for p in tools
        ]
    _run_all(jobs, progress, growth=1)
    return findings


def _with_sdists_in(folder: Path, plan: Plan) -> Plan:
    """A lock holds no URL of theirs."""
    found = {p.name: path for p in plan.pip if p.kind == "sdist" and (path := _taken_from(folder, p))}
    return replace(
        plan, pip=tuple(replace(p, url=found[p.name].as_uri()) if p.name in found else p for p in plan.pip)
    )
