"""Build a plan's source packages in order, judge what comes out, and install it."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from conda_gpuenv.indexes.stubs import Stub
from conda_gpuenv.install.built import in_place
from conda_gpuenv.install.built.portable import (
    add_to_metadata,
    names_prefix,
    rewrite_wheel,
    way_to_prefix,
    without_prefixes,
)
from conda_gpuenv.install.built.verdicts import judge_metadata, require_kernels
from conda_gpuenv.install.fetch.files import Fetched
from conda_gpuenv.install.fetch.for_builds import CHECKOUTS, TOOLS
from conda_gpuenv.install.installers import Installer
from conda_gpuenv.install.link.wheels import install_wheels
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.install.rebuilds import IN_THE_FOLDER, identity_of
from conda_gpuenv.install.undo.journal import Journal
from conda_gpuenv.models.findings import Code, Finding, Refusal, Severity
from conda_gpuenv.models.plan import PipPackage
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.prefix.record import Record
from conda_gpuenv.sources.backend import BuildFailed
from conda_gpuenv.sources.building import SourceBuild
from conda_gpuenv.sources.declared import SourceInfo, read_source
from conda_gpuenv.sources.failures import build_failure
from conda_gpuenv.sources.metadata import Metadata
from conda_gpuenv.sources.order import in_order, needed_by
from conda_gpuenv.sources.unpacking import checkout_name, identity, scratch_folder, unpack
from conda_gpuenv.storage import cache_dir


@dataclass
class Builder:
    installer: Installer
    journal: Journal
    progress: Progress
    record: Record  # it gains the folders' fingerprints as they are after their builds
    fetched: Fetched
    rebuild: Collection[str] = ()  # not to be taken from the cache

    def install(self, packages: Sequence[PipPackage]) -> list[Finding]:
        """Raises Refusal unless each one that is not optional is installed."""
        network, findings = self.installer.network, []
        todo = {package.name: self._at_hand(package) for package in packages}
        sources = {name: read_source(network, package) for name, package in todo.items()}
        staying = [
            p for p in self.fetched.plan.pip if p.is_folder and p.name not in todo and os.path.isdir(p.url)
        ]
        sources |= {package.name: read_source(network, package) for package in staying}
        built, waiting, deferred = {}, [name for name in in_order(sources) if name in todo], set()
        while waiting:
            package = todo[name := waiting.pop(0)]
            try:
                with self.progress.step(f"Building {name}"):
                    built[name] = self._install(package, sources[name], needed_by(sources[name], sources))
            except BuildFailed as failure:
                # It may need another in a way that its files do not show.
                if waiting and name not in deferred and "No module named" in failure.output:
                    waiting.append(name)
                    deferred.add(name)
                else:
                    findings += _given_up(package, build_failure(name, failure, network))
            except Refusal as refusal:
                findings += _given_up(package, refusal)
        folders = {name: identity_of(todo[name]) for name in built if todo[name].is_folder}
        self.record = replace(self.record, pip={**self.record.pip, **folders})
        environment = Environment(self.installer.prefix)
        for name, metadata in built.items():
            if not todo[name].in_place:
                findings += judge_metadata(todo[name], sources[name], metadata, environment, self.record)
        return findings

    def _at_hand(self, package: PipPackage) -> PipPackage:
        """With its source where the unpacking will look for it."""
        if package.kind == "sdist":
            return replace(package, url=self.fetched.pip[package.name].as_uri())
        if package.kind == "git" and self.fetched.folder:
            cached = cache_dir() / "checkouts" / checkout_name(package)
            if not cached.exists() and (given := self.fetched.folder / CHECKOUTS / cached.name).is_file():
                cached.parent.mkdir(parents=True, exist_ok=True)
                Path(shutil.copy(given, f"{cached}.{os.getpid()}")).replace(cached)
        return package

    def _install(self, package: PipPackage, info: SourceInfo, uses: list[str]) -> Metadata:
        environment = Environment(self.installer.prefix)
        build = SourceBuild(package, info, environment, self.record, self.installer.activated, uses)
        source = identity(package)
        shared = cache_dir().absolute() / "builds" / build.key(source)
        # A wheel that names its environment or its folder serves no other.
        own = shared.with_name(f"{shared.name}-{hashlib.sha256(bytes(environment.prefix)).hexdigest()[:12]}")
        reusable = source and package.kind != "editable" and package.name not in self.rebuild
        cached = [
            wheel for each in (own, shared) for wheel in each.glob("*.whl") if zipfile.is_zipfile(wheel)
        ]
        wheel = cached[0] if reusable and cached else self._build(build, shared, own)
        metadata = Metadata.of(wheel)
        if metadata.name != package.name:
            message = f"{package.filename or package.url} builds {metadata.name}, and not {package.name}."
            raise Refusal.of(Code.INSTALL_FAILED, message, "Give it that name in the spec.")
        install_wheels(self.installer, {package.name: wheel}, self.journal)
        return metadata

    def _build(self, build: SourceBuild, shared: Path, own: Path) -> Path:
        package, environment = build.package, build.environment
        is_tied = is_editable = package.kind == "editable"
        with scratch_folder() as name:
            scratch = Path(name).resolve()
            # Other backends keep an editable's build, with its paths, in the folder. Windows has no links.
            in_folder = package.is_folder and (
                os.name == "nt" or (is_editable and not build.info.backend.startswith("setuptools"))
            )
            folder = Path(package.url) if in_folder else unpack(self.installer.network, package, scratch)
            before = {} if in_folder or not is_editable else in_place.files_in(folder)
            tools = self.fetched.folder and self.fetched.folder.absolute() / TOOLS
            wheel = build.run(folder, scratch, partial(self.installer.install_tools, links=tools))
            if package.in_place:  # it stands for the build in the environment, so that `update` knows of it
                wheel = Stub(package.name, "0").write(scratch)
            after = in_place.files_in(folder) if before else {}
            made = [path for path, written in after.items() if before.get(path) != written]

            def portable(member: str, content: bytes) -> bytes:
                nonlocal is_tied
                if before:
                    content = in_place.leading_to(Path(package.url), folder, member, content)
                content = without_prefixes(content, [environment.prefix], way_to_prefix(member, environment))
                is_tied = is_tied or names_prefix(content, environment.prefix)
                return content

            rewrite_wheel(wheel, result := scratch / wheel.name, portable)
            if not (in_folder and is_editable):
                require_kernels(build, [result, *(folder / path for path in made)], self.installer.network)
            if made:
                libraries = in_place.bring_back(
                    made, folder, Path(package.url), environment.prefix, self.journal
                )
                add_to_metadata(result, IN_THE_FOLDER, json.dumps(libraries).encode())
            for old in (*own.glob("*.whl"), *(() if is_editable else shared.glob("*.whl"))):
                old.unlink(missing_ok=True)
            (place := own if is_tied else shared).mkdir(parents=True, exist_ok=True)
            return Path(shutil.move(result, place / f".{os.getpid()}")).replace(place / result.name)


def _given_up(package: PipPackage, refusal: Refusal) -> list[Finding]:
    if not package.optional:
        raise refusal
    cause = refusal.findings[0]
    return [
        replace(cause, message=f"An optional part is left out. {cause.message}", severity=Severity.WARNING)
    ]
