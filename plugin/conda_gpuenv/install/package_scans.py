"""Scan the planned packages that may hold GPU code, and compare extensions with their framework."""

from __future__ import annotations

from collections import Counter
from contextlib import ExitStack

from conda_gpuenv.catalog.classify import classify, cuda_of_conda_package
from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.catalog.package_builds import is_judged, is_scanned
from conda_gpuenv.catalog.packages import package_named
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.install.fetch.files import fetch
from conda_gpuenv.install.installers import unpacked
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.models.findings import Code, Finding, Refusal
from conda_gpuenv.models.plan import CondaPackage, Plan, spec_name
from conda_gpuenv.resolve.gpu_packages import (
    PlannedPackage,
    identities_of,
    known_builds_of,
    known_missing_symbols,
    remember_missing_symbols,
    source_of,
)
from conda_gpuenv.scan.packages import scan_package
from conda_gpuenv.scan.symbols import missing_symbols
from conda_gpuenv.wording import counted

# Each further try downloads another release of the package, or of its framework.
_MAX_TRIES = 6


class PackageScanner:
    """Serves one plan and those that replace it. What it finds is cached, where the resolver reads it."""

    def __init__(self, network: Network, progress: Progress) -> None:
        self._network, self._progress = network, progress
        self._tries: Counter[str] = Counter()

    def learn(self, plan: Plan) -> bool:
        """Return whether anything was found that the plan did not know."""
        packages: list[PlannedPackage] = [*plan.conda, *plan.pip]
        learnt = self._scan(plan, [package for package in packages if _needs_scan(package)])
        learnt = learnt or self._compare_symbols(plan, packages)
        self._tries.update(learnt)
        for name in learnt:
            if self._tries[name] > _MAX_TRIES:
                raise _giving_up(name, plan)
        return bool(learnt)

    def _scan(self, plan: Plan, packages: list[PlannedPackage]) -> list[str]:
        if not packages:
            return []
        platform = plan.target.platform
        before = known_builds_of(packages, platform)
        fetched = fetch(plan, self._network, self._progress, only={p.name for p in packages}, to_scan=True)
        learnt = []
        with self._progress.step(f"Scanning {counted(packages, 'package')}"):
            for package in packages:
                path = (fetched.conda if isinstance(package, CondaPackage) else fetched.pip)[package.name]
                source, identities = source_of(package), identities_of(package)
                with unpacked(path, plan.python) as files:
                    build = scan_package(package.name, package.version, source, platform, files, identities)
                if build or package in before:  # a scan that finds no GPU code corrects the catalog too
                    learnt.append(package.name)
        return learnt

    def _compare_symbols(self, plan: Plan, packages: list[PlannedPackage]) -> list[str]:
        builds, learnt = known_builds_of(packages, plan.target.platform), []
        for name, used in plan.frameworks.items():
            extensions = {
                package.name: build
                for package, build in builds.items()
                if build.framework == name and known_missing_symbols(build, [used]) is None
                # A wheel that pins a framework's wheel was built against that file.
                if not build.framework_versions or "conda" in (build.source, used.source)
            }
            if not extensions:
                continue
            holders = {*frameworks()[name].distributions, *frameworks()[name].conda_names}
            fetched = fetch(plan, self._network, self._progress, only=holders, to_scan=True)
            step = f"Comparing {counted(extensions, 'package')} with {used}"
            with self._progress.step(step), ExitStack() as stack:
                paths = (*fetched.conda.values(), *fetched.pip.values())
                files = [stack.enter_context(unpacked(path, plan.python)) for path in paths]
                for extension, build in extensions.items():
                    remember_missing_symbols(build, used, missing := missing_symbols(build, files))
                    if missing:
                        learnt.append(extension)
        return learnt


def _giving_up(name: str, plan: Plan) -> Refusal:
    message = f"{name} did not fit in {_MAX_TRIES} tries with older releases, so the search gave up."
    hint = f"Pin {name} and its framework to releases that were made for each other and this card."
    causes = [rejection.finding for rejection in plan.rejected if name in rejection.finding.message]
    return Refusal(*causes[:1], Finding(Code.UNSATISFIABLE, message, hint))


def _needs_scan(package: PlannedPackage) -> bool:
    identities = identities_of(package)
    if not identities or not is_judged(package.name) or is_scanned(identities):
        return False
    if known := package_named(package.name):
        return not known.advisory
    if isinstance(package, CondaPackage):
        needs_framework = any(
            (info := classify(spec_name(spec))) and info.framework for spec in package.depends
        )
        cuda = cuda_of_conda_package(package.name, package.version, package.build, package.depends)
        return not package.noarch and bool(needs_framework or cuda)
    # A wheel for any platform holds no machine code, though it may be an empty placeholder.
    return (
        not package.filename.endswith("-any.whl")
        or package.version.startswith("0.0")
        or package.origin == "url"
    )
