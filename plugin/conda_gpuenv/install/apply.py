"""Making and changing environments: conda's packages, the wheels, the wiring, then what must be built.

conda is imported only where it is used, since `doctor --fix` repairs a virtualenv without it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from conda_gpuenv.indexes.network import Network
from conda_gpuenv.install.changes import Changes, paths_of, record_of
from conda_gpuenv.install.fetch import conda_cache
from conda_gpuenv.install.fetch.files import Fetched, fetch
from conda_gpuenv.install.installers import Installer
from conda_gpuenv.install.link.bytecode import keep_bytecode, link_bytecode
from conda_gpuenv.install.link.wheels import (
    correct_direct_url,
    install_wheels,
    sharing_files_with,
    wheel_paths,
)
from conda_gpuenv.install.prefixes import require_free, require_replaceable
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.install.space import disk_of, require_space
from conda_gpuenv.install.undo.guard import guarded
from conda_gpuenv.install.undo.journal import Journal
from conda_gpuenv.install.undo.snapshot import is_folder
from conda_gpuenv.install.wheel_cache import wheel_contents
from conda_gpuenv.models.findings import Code, Finding, Refusal, errors, note, warning
from conda_gpuenv.models.plan import CondaPackage, PipPackage
from conda_gpuenv.models.versions import series
from conda_gpuenv.prefix.environment import Environment, InstalledPackage
from conda_gpuenv.prefix.pip_guard import written_files
from conda_gpuenv.prefix.record import RECORD_PATH, Record, read_record, write_record
from conda_gpuenv.prefix.wiring import outdated, remove_placeholders, wire
from conda_gpuenv.runtime.secrets import unset_secrets
from conda_gpuenv.storage import write_atomically, write_users_file
from conda_gpuenv.wording import counted

Check = Callable[[Path], Iterable[Finding]]
_ALWAYS_SAVED = ("bin", "scripts", "conda-meta", "condabin")  # the last tells the journal that it is base


@dataclass
class Installation:
    """The steps of one change to a prefix that is being guarded."""

    fetched: Fetched
    prefix: Path
    journal: Journal
    network: Network
    progress: Progress
    tool: str = "uv"

    @property
    def _uses_conda(self) -> bool:
        return bool(find_spec("conda")) and not Environment(self.prefix).is_virtualenv

    @property
    def _always_copy(self) -> bool:
        return self._uses_conda and bool(import_module("conda.base.context").context.always_copy)

    def carry_out(self, todo: Changes, check: Check | None) -> list[Finding]:
        """Make the changes and return the findings. Raises Refusal if `check` gives an error."""
        self._fetch({p.name for p in todo.link} | {p.name for p in todo.install}, todo.link)
        before = Environment(self.prefix)
        todo = self._with_overlapping(todo, before)
        self._require_space(todo)
        by_hand = set(before.wheels) - {wheel.name for wheel in todo.uninstall}
        kept_paths = {package: paths_of(package) for package in todo.kept}
        self.journal.claim([*paths_of(*todo.unlink, *todo.uninstall), self.prefix / RECORD_PATH])
        self.journal.claim(written_files(before))
        remove_placeholders(before)
        installer = Installer(self.prefix, self.network, self.tool, copy=self._always_copy)
        if todo.uninstall:
            with self.progress.step(f"Removing {counted(todo.uninstall, 'pip package')}"):
                installer.uninstall([wheel.name for wheel in todo.uninstall])
        if self._uses_conda:
            self._transact(todo)
        findings = self._install(installer, todo) + unset_secrets(todo.record.variables)
        self._restore_kept(kept_paths)
        if lost := sorted(by_hand - set(Environment(self.prefix).distributions)):
            message = f"What you added with pip does not carry over to the new Python: {', '.join(lost)}."
            findings.append(warning(Code.PYTHON_DEPENDENCY, message, "Add it to the spec, and update again."))
        if check:
            findings += check(self.prefix)
        if errors(findings):
            raise Refusal(*findings, note("The result failed the final check."))
        if check and installer.links:
            installed = Environment(self.prefix).wheels
            for name, wheel in self._wheels(todo.install).items():
                keep_bytecode(wheel, installed[name])
        self.journal.claim(todo.files)
        for path, content in todo.files.items():
            if content is None:
                path.unlink(missing_ok=True)
            elif path.is_relative_to(self.prefix):  # never written into: the snapshot shares it
                write_atomically(path, content, keep_mode=True)
            else:
                write_users_file(path, content)
        if self._uses_conda:
            from conda.core.envs_manager import register_env

            register_env(str(self.prefix))
        return findings

    def _restore_kept(self, kept_paths: Mapping[InstalledPackage, set[str]]) -> None:
        """Restore the files of kept packages that an installer removed. Refuse if one was overwritten."""
        paths = {path for own in kept_paths.values() for path in own if not path.endswith(".pyc")}
        if self.journal.keep(paths):
            from conda_gpuenv.install.additions import does_not_fit

            for package, own in kept_paths.items():
                if overwritten := self.journal.keep(own & paths):
                    raise does_not_fit(package, f"would have its {overwritten[0]} overwritten")

    def _fetch(self, names: set[str], link: tuple[CondaPackage, ...] = ()) -> None:
        """Fetch what is missing of `names`. Of conda's packages, `link` may hold some outside the plan."""
        have = self.fetched
        missing, plan = names - {*have.conda, *have.pip}, replace(have.plan, conda=link)
        more = fetch(plan, self.network, self.progress, only=missing, folder=have.folder)
        self.fetched = replace(
            more,
            plan=replace(more.plan, conda=have.plan.conda),
            conda={**have.conda, **more.conda},
            pip={**have.pip, **more.pip},
        )

    def _with_overlapping(self, todo: Changes, environment: Environment) -> Changes:
        """Add the wheels that share files with a changed package, so that the same wheel still wins."""
        planned, names = self.fetched.plan.pip, {package.name for package in todo.install}
        staying = [environment.wheels[p.name] for p in planned if p.name not in names]
        if not staying and not todo.unpruned:
            return todo
        wheels = self._wheels(todo.install).values()
        coming = {path for wheel in wheels for path in wheel_paths(wheel, environment)}
        # Such as cuDNN for another CUDA. Empty __init__.py files are shared by all and harm nobody.
        displaced = [w for w in todo.unpruned if any(map(_has_content, coming & paths_of(w)))]
        names.update(
            sharing_files_with(coming | paths_of(*todo.unlink, *todo.uninstall, *displaced), staying)
        )
        self._fetch(names)
        return replace(
            todo,
            install=tuple(package for package in planned if package.name in names),
            uninstall=(*todo.uninstall, *displaced),
            kept=tuple(package for package in todo.kept if package not in displaced),
        )

    def _wheels(self, packages: Iterable[PipPackage]) -> dict[str, Path]:
        return {p.name: self.fetched.pip[p.name] for p in packages if p.kind == "wheel"}

    def _require_space(self, todo: Changes) -> None:
        """Refuse unless the disk has room for the files that cannot be hard-linked."""

        def is_copied(source: Path) -> bool:
            return self._always_copy or disk_of(source) != disk_of(self.prefix)

        folders = filter(is_copied, (self.fetched.conda[package.name] for package in todo.link))
        sizes = [file.get("size_in_bytes", 0) for f in folders for file in conda_cache.listed_files(f)]
        for wheel in self._wheels(todo.install).values():
            if self.tool == "pip" or is_copied(wheel):
                sizes += wheel_contents(wheel).values()
        require_space([(self.prefix, sum(sizes))])

    def _transact(self, todo: Changes) -> None:
        from conda_gpuenv.install.link.transaction import transact

        requested = self.fetched.plan.requested
        recorded = (read_record(self.prefix) or Record()).requested
        history_changes = todo.forget or not set(requested) <= set(recorded)
        if todo.link or todo.unlink or history_changes or not Environment(self.prefix).is_conda:
            self.claim_conda(todo.link)
            verb = "Removing" if todo.unlink and not todo.link else "Linking"
            with self.progress.step(f"{verb} {counted(todo.link or todo.unlink, 'conda package')}"):
                unlink = [package.name for package in todo.unlink]
                transact(
                    self.prefix,
                    todo.link,
                    self.fetched.conda,
                    unlink=unlink,
                    requested=requested,
                    dropped=todo.forget,
                )

    def claim_conda(self, packages: Iterable[CondaPackage]) -> None:
        """Tell the journal where conda will put the files of `packages`."""
        from conda.common.path import get_python_noarch_target_path, get_python_site_packages_short_path

        site_packages = get_python_site_packages_short_path(series(self.fetched.plan.python))
        names = []
        for package in packages:
            names.append(f"conda-meta/{package.name}-{package.version}-{package.build}.json")
            if package.noarch == "python":
                names += conda_cache.entry_point_files(self.fetched.conda[package.name])
            for file in conda_cache.listed_files(self.fetched.conda[package.name]):
                name = file["_path"]
                if package.noarch == "python":
                    name = get_python_noarch_target_path(name, site_packages)
                names.append(name)
        self.journal.claim(f"{self.prefix}/{name}" for name in names)

    def _wire(self) -> list[Finding]:
        self.journal.claim(outdated(Environment(self.prefix)))
        return wire(self.prefix)

    def _install(self, installer: Installer, todo: Changes) -> list[Finding]:
        packages = todo.install
        if wheels := self._wheels(packages):
            with self.progress.step(f"Installing {counted(wheels, 'wheel')}"):
                install_wheels(installer, wheels, self.journal)
                if site_packages := Environment(self.prefix).site_packages:
                    for wheel in wheels.values():
                        link_bytecode(wheel, site_packages)
        if not Environment(self.prefix).is_virtualenv:
            write_record(self.prefix, todo.record)
        findings = self._wire()
        for each in todo.repoint:
            from conda_gpuenv.install.built.portable import repoint  # slow to import

            self.journal.claim([each.library, each.package.metadata / "RECORD"])
            repoint(each.package, each.library, each.others, self.prefix)
        built: list[Finding] = []
        # A build runs in the activated environment, with its compiler and CUDA_HOME.
        if sources := [package for package in packages if package.kind != "wheel"]:
            from conda_gpuenv.install.built.builder import Builder  # slow to import

            builder = Builder(installer, self.journal, self.progress, todo.record, self.fetched, todo.rebuild)
            built = builder.install(sources)
            write_record(self.prefix, builder.record)
            findings = self._wire()
        installed = Environment(self.prefix).wheels
        for package in packages:
            if package.optional and package.name not in installed:
                continue
            if package.name not in installed:
                message = f"{package.filename or package.url} did not install a package named {package.name}."
                raise Refusal.of(Code.INSTALL_FAILED, message, "Check its metadata.")
            correct_direct_url(installed[package.name], package)
        return findings + built


def _has_content(path: str) -> bool:
    return Path(path).is_file() and Path(path).stat().st_size > 0


def _out_of_wheels_way(prefix: Path) -> Iterator[Path]:
    """The folders in which a change of wheels writes only what it has claimed. They hold most files."""
    environment = Environment(prefix)
    site, prefix = environment.site_packages, environment.prefix
    above = [folder for folder in (site, *site.parents) if folder.is_relative_to(prefix)] if site else []
    for path in (path for folder in above for path in folder.iterdir() if is_folder(path)):
        if path not in above and "." not in path.name and path.name.lower() not in _ALWAYS_SAVED:
            yield path


def create(
    fetched: Fetched,
    prefix: Path,
    network: Network,
    progress: Progress,
    *,
    installer: str = "uv",
    force: bool = False,
    check: Check | None = None,
    files: Mapping[Path, bytes] | None = None,
) -> list[Finding]:
    """Make an environment. Any failure, or an error from `check`, leaves `prefix` as it was."""
    require_free(prefix, force)
    with guarded(prefix) as journal:
        require_replaceable(prefix, force)
        journal.clear()
        plan = fetched.plan
        todo = Changes(record_of(plan), link=plan.conda, install=plan.pip, files=files or {})
        return Installation(fetched, prefix, journal, network, progress, installer).carry_out(todo, check)


def update(
    fetched: Fetched,
    prefix: Path,
    network: Network,
    progress: Progress,
    *,
    todo: Changes,
    installer: str = "uv",
    check: Check | None = None,
) -> list[Finding]:
    """Make the changes `todo`, or leave the environment as it was. Fetches what `fetched` lacks."""
    with guarded(prefix, deferred=_out_of_wheels_way(prefix) if todo.are_wheels_alone else ()) as journal:
        if not todo.applies_to(prefix):
            message = f"Another command has changed {prefix} since these changes were worked out."
            raise Refusal.of(Code.PREFIX_BUSY, message, "Run this one again.")
        return Installation(fetched, prefix, journal, network, progress, installer).carry_out(todo, check)
