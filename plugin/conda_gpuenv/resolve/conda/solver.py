"""The adapter for libmambapy: one loaded index, and many solves on it."""

from __future__ import annotations

import json
import logging
import re
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import date, datetime, timezone
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from uuid import uuid4

import libmambapy
from conda.base.constants import ChannelPriority
from conda.base.context import context
from conda.core.prefix_data import PrefixData
from conda.exceptions import CondaError, NotWritableError, NoWritablePkgsDirError
from conda.history import History
from conda.models.channel import Channel
from conda.models.match_spec import MatchSpec
from conda_libmamba_solver.index import LibMambaIndexHelper
from libmambapy import specs as mamba
from libmambapy.solver import Request, Solution, libsolv
from packaging.specifiers import SpecifierSet

from conda_gpuenv import __version__
from conda_gpuenv.catalog.cuda import cuda_of_driver, paired_driver, releases
from conda_gpuenv.catalog.rules import judge_glibc
from conda_gpuenv.indexes.network import (
    is_web_page,
    login_page,
    not_cached,
    read_only_cache,
    with_credentials,
)
from conda_gpuenv.machine.host import planned_macos
from conda_gpuenv.models.findings import Code, Refusal, redact
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.plan import CondaPackage, spec_name
from conda_gpuenv.models.versions import major
from conda_gpuenv.resolve.conda.problems import Problems
from conda_gpuenv.resolve.conda.records import from_mamba, to_mamba
from conda_gpuenv.resolve.conflicts import Unsolvable
from conda_gpuenv.resolve.wishes import Wish
from conda_gpuenv.settings import overriding
from conda_gpuenv.storage import file_sha256, recall, remember

log = logging.getLogger(__name__)

CondaSolution = tuple[CondaPackage, ...]
_NO_PIP = libsolv.PipAsPythonDependency.No
# Virtual packages that rule nothing out. Most targets can share the solution that is made for them.
_UNLIMITED = {"__cuda": "99", "__cuda_arch": "99", "__glibc": "2.99"}


def conda_form(name: str, versions: SpecifierSet) -> str:
    """A pip requirement as a conda match spec."""
    parts = sorted({re.sub(r"^==(?=.*\*$)|^=(?===)", "", str(specifier)) for specifier in versions})
    return f"{name} {','.join(parts)}".rstrip()


def python_in(solution: CondaSolution) -> str:
    return next(package.version for package in solution if package.name == "python")


def virtual_packages(machine: Machine) -> dict[str, str]:
    if machine.is_mac:
        return {"__unix": "0", "__osx": planned_macos()}
    found = {"__win": "10"} if machine.is_windows else {"__unix": "0", "__linux": "5.10"}
    if not machine.is_windows:
        found["__glibc"] = machine.glibc or _UNLIMITED["__glibc"]
    if machine.gpus:
        driver = machine.cuda_driver
        is_known = driver and major(driver) <= int(paired_driver(releases()[-1]))
        found["__cuda"] = cuda_of_driver(driver or "") if is_known else _UNLIMITED["__cuda"]
        found["__cuda_arch"] = str(machine.capabilities[0])
    return found


class _Loader(LibMambaIndexHelper):  # type: ignore[misc]
    """Not public API, but the only way to load channels as conda's own solver does."""

    def __init__(self, channels: Sequence[str], platform: str) -> None:
        self.contents: list[list[str]] = []  # each listing's URL and version, for the key of a cached solve
        super().__init__([Channel(with_credentials(c)) for c in channels], subdirs=[platform, "noarch"])
        if len(self.contents) != len(self.repos):  # this conda no longer calls the method below
            self.contents.append([uuid4().hex])  # so no other run's solve may be taken for ours

    def _load_repo_info_from_json_path(self, path: str, url: str, state: Any, **options: Any) -> Any:
        if not Path(path).is_file():
            raise not_cached(url)
        with open(path, "rb") as listing:
            is_login_page = is_web_page(listing.read(1024))
        if is_login_page:
            Path(path).unlink()  # conda has cached it, and would give it again after the login
            raise login_page(url)
        # The parsed copy is matched by ETag. Folders and many mirrors give none, and would leave it stale.
        if not state.etag:
            state = SimpleNamespace(etag=file_sha256(Path(path)), mod="")
        self.contents.append([redact(url), Channel(url).canonical_name, state.etag, state.mod])
        return super()._load_repo_info_from_json_path(path, url, state, **options)


class CondaIndex:
    def __init__(self, channels: Sequence[str], platform: str, *, cached: bool = False) -> None:
        """With `cached`, the channels are not asked whether their listings have changed."""
        self._channels, self._platform, self._cached = channels, platform, cached
        self._packages: dict[str, list[CondaPackage]] = {}
        self._days: dict[str, dict[str, date | None]] = {}
        self._solved: dict[str, CondaSolution | Problems] = {}

    @property
    def _database(self) -> Any:
        return self._loader.db

    @cached_property
    def _loader(self) -> _Loader:
        try:
            with overriding(use_index_cache=self._cached or context.use_index_cache):
                return _Loader(self._channels, self._platform)
        except (NoWritablePkgsDirError, NotWritableError, PermissionError):
            raise read_only_cache(context.pkgs_dirs) from None
        except CondaError as error:
            reason = " ".join(str(error).split("\n\n")[0].split())
            reason = re.sub(r"channel \S+ <", "channel <", reason)  # a channel's name may hold a token
            hint = "Check the channel's name, the network and .condarc, then run the same command again."
            message = f"The conda channels {', '.join(self._channels)} cannot be read: {reason}"
            raise Refusal.of(Code.SOURCE_UNREACHABLE, redact(message), hint) from None

    def packages(self, name: str) -> list[CondaPackage]:
        if name not in self._packages:
            self._packages[name] = [from_mamba(info) for info in self._matching(name)]
        return self._packages[name]

    def release_days(self, name: str) -> dict[str, date | None]:
        """When each version was first built. Very old packages do not say."""
        if name not in self._days:
            days = self._days[name] = {}
            for info in sorted(self._matching(name), key=lambda info: info.timestamp, reverse=True):
                time = info.timestamp and datetime.fromtimestamp(info.timestamp, timezone.utc)
                days[info.version] = time.date() if time else None
        return self._days[name]

    def packages_matching(self, spec: str) -> list[CondaPackage]:
        """libmamba's own search ignores a spec's channel, though its solver does not."""
        wanted = MatchSpec(spec).get_exact_value("channel")
        return [
            from_mamba(info)
            for info in self._matching(spec)
            if not wanted or Channel(wanted).canonical_name == Channel(info.package_url).canonical_name
        ]

    def adopt(self, other: CondaIndex, name: str) -> None:
        """Take one package's builds from another channel, and nothing else of it."""
        repo = self._database.add_repo_from_packages(other._matching(name), name, _NO_PIP)
        self._database.set_repo_priority(repo, libsolv.Priorities(len(self._channels) + 9, 0))
        self._loader.contents += other._loader.contents
        self._packages.pop(name, None)
        self._days.pop(name, None)

    def solve(
        self,
        specs: Sequence[str],
        constraints: Sequence[str],
        machine: Machine,
        preferred: Mapping[str, tuple[str, str]],
        wishes: Sequence[Wish] = (),
    ) -> CondaSolution:
        """Install `specs`. `constraints` bind only what is installed; the last two hold where they can."""
        weak = [*(wish.line for wish in wishes), *(line for wish in wishes for line in wish.instead)]
        if by_channel := [line for line in constraints if "::" in line]:
            # libsolv ignores the channel of a constraint, and heeds that of a spec.
            constraints = [line.rpartition("::")[2] for line in constraints]
            present = {package.name for package in self.solve(specs, constraints, machine, preferred, wishes)}
            specs = [*specs, *(line for line in by_channel if spec_name(line) in present)]
        virtual = virtual_packages(machine)
        unlimited = {name: _UNLIMITED.get(name, version) for name, version in virtual.items()}
        solution = self._solve_once(specs, constraints, unlimited, preferred, weak)
        if not isinstance(solution, Problems) and not all(_runs_on(package, virtual) for package in solution):
            too_new = []
            for package in solution:
                needed = package.lower_bound("__glibc")
                too_new += judge_glibc(f"{package.name} {package.version}", needed, machine)
            solution = self._solve_once(specs, constraints, virtual, preferred, weak)
            if isinstance(solution, Problems) and too_new:
                raise Unsolvable(replace(solution.conflict(), findings=(too_new[-1],)))
        if isinstance(solution, Problems):
            raise Unsolvable(solution.conflict())
        return solution

    def solve_in(
        self, prefix: Path, specs: Sequence[str], pins: Sequence[str], machine: Machine, spare: Sequence[str]
    ) -> tuple[list[CondaPackage], list[str]]:
        """Add `specs` to an environment, whatever channels it came from. Return what to link and to remove.

        What conda's history asks for stays, but for the `spare` names.
        """
        installed = {record.name: to_mamba(record) for record in PrefixData(prefix).reload().iter_records()}
        asked = [name for name in History(str(prefix)).get_requested_specs_map() if name in installed]
        wanted = [*specs, *(name for name in asked if name not in spare)]
        wanted += [pin for pin in pins if "::" in pin and spec_name(pin) in map(spec_name, specs)]
        pins = [pin.rpartition("::")[2] for pin in pins]
        # Without a driver here, the solver would trade every GPU build for a CPU build.
        virtual = self._virtual_repo({"__cuda": _UNLIMITED["__cuda"]} | virtual_packages(machine), pins)
        outcome = self._solution(wanted, virtual, [*installed.values()])
        if isinstance(outcome, Problems):
            message = f"conda cannot install {', '.join(dict.fromkeys(map(spec_name, specs)))}:"
            raise Unsolvable(outcome.conflict(message, hint=""))
        link = [*map(from_mamba, outcome.to_install())]
        return link, sorted({info.name for info in outcome.to_remove()} - {package.name for package in link})

    @staticmethod
    def as_installed(prefix: Path, *names: str) -> list[CondaPackage]:
        """The files that the named packages of an environment were installed from."""
        installed = PrefixData(prefix).reload()
        return [from_mamba(to_mamba(installed.get(name))) for name in names]

    def _matching(self, spec: str) -> list[Any]:
        return list(self._database.packages_matching(mamba.MatchSpec.parse(spec)))

    def _solve_once(
        self,
        specs: Sequence[str],
        constraints: Sequence[str],
        virtual: Mapping[str, str],
        preferred: Mapping[str, tuple[str, str]],
        weak: Sequence[str],
    ) -> CondaSolution | Problems:
        settings = [__version__, libmambapy.__version__, str(context.channel_priority)]
        settings.append(context.add_pip_as_python_dependency)
        key = json.dumps([settings, self._loader.contents, specs, constraints, virtual, preferred, weak])
        if key not in self._solved:
            outcome = recall("conda-solves", key)
            if outcome is None:
                log.debug("conda: %s, constrained by %s", ", ".join(specs), ", ".join(constraints))
                kept = [*self._kept(preferred, constraints), *_weak_constraints(weak)]
                solution = self._run_solver(specs, self._virtual_repo(virtual, constraints), kept)
                outcome = solution._asdict() if isinstance(solution, Problems) else [*map(vars, solution)]
                remember("conda-solves", key, outcome)
            has_failed = isinstance(outcome, dict)
            self._solved[key] = Problems(**outcome) if has_failed else tuple(map(_from_cache, outcome))
        return self._solved[key]

    def _virtual_repo(self, virtual: Mapping[str, str], constraints: Sequence[str]) -> list[Any]:
        processor = "x86_64" if self._platform.endswith("-64") else self._platform.partition("-")[2]
        return [
            *(mamba.PackageInfo(name=name, version=v, build_string="0") for name, v in virtual.items()),
            mamba.PackageInfo(name="__archspec", version="1", build_string=processor),
            # A Pin job would outlast this solve; a package's constraints leave with its repo.
            mamba.PackageInfo(name="__gpuenv", version="0", constrains=list(constraints)),
        ]

    def _kept(self, preferred: Mapping[str, tuple[str, str]], constraints: Sequence[str]) -> list[Any]:
        """The preferred builds that the constraints admit. libsolv would keep the others too."""
        kept = []
        for name, (version, build) in preferred.items():
            limits = [mamba.MatchSpec.parse(line) for line in constraints if spec_name(line) == name]
            same = (info for info in self._matching(f"{name} =={version}") if info.build_string == build)
            admitted = [info for info in same if all(limit.contains_except_channel(info) for limit in limits)]
            kept += admitted[:1]
        return kept

    def _run_solver(
        self, specs: Sequence[str], virtual: list[Any], kept: list[Any]
    ) -> CondaSolution | Problems:
        outcome = self._solution(specs, virtual, kept)
        if isinstance(outcome, Problems):
            return outcome
        removed = {info.name for info in outcome.to_remove()}
        chosen = [*(info for info in kept if info.name not in removed), *outcome.to_install()]
        solution = _required_by(
            specs, (from_mamba(info) for info in chosen if not info.name.startswith("__"))
        )
        # libsolv overlooks what a kept package needs, where the channels have lost the build that it had.
        present = {package.name for package in (*solution, *virtual)}
        lost = {line for package in solution for line in package.depends if spec_name(line) not in present}
        lost -= {*specs}
        return self._run_solver([*specs, *sorted(lost)], virtual, kept) if lost else solution

    def _solution(self, specs: Sequence[str], virtual: list[Any], kept: list[Any]) -> Any:
        """libmamba's solution, or its `Problems`."""
        # Without a job for each virtual package, libsolv removes one to dodge its constraints.
        wanted = [*(info.name for info in virtual), *specs]
        flags = Request.Flags(
            allow_downgrade=True,
            allow_uninstall=True,
            order_request=False,
            strict_repo_priority=context.channel_priority is ChannelPriority.STRICT,
        )
        request = Request([Request.Install(mamba.MatchSpec.parse(spec)) for spec in wanted], flags)
        repo = self._database.add_repo_from_packages([*virtual, *kept], "installed", _NO_PIP)
        try:
            self._database.set_installed_repo(repo)
            with _stoppable():
                outcome = libsolv.Solver().solve(self._database, request)
            if not isinstance(outcome, Solution):
                return Problems.of(outcome, self._database)
        finally:
            self._database.remove_repo(repo)
        return outcome


def _weak_constraints(lines: Sequence[str]) -> list[Any]:
    """Installed packages without a job. libsolv removes them where it must, the last first, in one solve.

    As hard constraints, a hundred that contradict each other can keep it busy for many minutes.
    """
    return [
        mamba.PackageInfo(name=f"__wish{n}", version="0", constrains=[line]) for n, line in enumerate(lines)
    ]


@contextmanager
def _stoppable() -> Iterator[None]:
    """No handler of Python's runs while libsolv does, and a solve leaves nothing to undo."""
    is_main = threading.current_thread() is threading.main_thread()
    is_ours = is_main and signal.getsignal(signal.SIGTERM) is signal.default_int_handler
    with ExitStack() as stack:
        if is_ours:
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.SIG_DFL))
        yield


def _from_cache(row: Mapping[str, Any]) -> CondaPackage:
    return CondaPackage(**{**row, "depends": tuple(row["depends"]), "constrains": tuple(row["constrains"])})


def _runs_on(package: CondaPackage, virtual: Mapping[str, str]) -> bool:
    specs = (MatchSpec(spec) for spec in (*package.depends, *package.constrains) if spec.startswith("__"))
    return all(
        spec.version.match(virtual[spec.name]) for spec in specs if spec.version and spec.name in virtual
    )


def _required_by(specs: Sequence[str], packages: Iterable[CondaPackage]) -> CondaSolution:
    """Drop what was only kept and is no longer needed."""
    left = {package.name: package for package in packages}
    names, needed = [spec_name(spec) for spec in specs], []
    for name in names:
        if package := left.pop(name, None):
            needed.append(package)
            names += map(spec_name, package.depends)
    return tuple(sorted(needed, key=lambda package: package.name))
