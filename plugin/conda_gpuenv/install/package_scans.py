"""Scan the planned packages that may hold GPU code, and compare extensions with their framework."""

from __future__ import annotations

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import compress

from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.catalog.package_builds import is_scanned, remember_scan
from conda_gpuenv.catalog.screening import BINARY_SUFFIX, is_tagged_pure, may_hold_gpu_code
from conda_gpuenv.catalog.system import remember_links
from conda_gpuenv.indexes.metadata import wheel_files
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.install import wheel_cache
from conda_gpuenv.install.fetch.files import fetch
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.models.findings import Code, Finding, Refusal
from conda_gpuenv.models.plan import CondaPackage, Plan
from conda_gpuenv.resolve.gpu_packages import (
    PlannedPackage,
    identities_of,
    known_builds_of,
    known_missing_symbols,
    remember_missing_symbols,
    source_of,
)
from conda_gpuenv.scan.archives import members
from conda_gpuenv.scan.linked import outside_names
from conda_gpuenv.scan.measurement import scan_package
from conda_gpuenv.scan.symbols import missing_symbols
from conda_gpuenv.wording import counted

# Each further try downloads another release of the package, or of its framework.
_MAX_TRIES = 6
_THREADS = 8
_BINARY_NAME = re.compile(f"{BINARY_SUFFIX}$")
# A smaller wheel comes whole in one request, and the install needs it anyway.
_WORTH_LISTING_REMOTELY = 1_000_000


class PackageScanner:
    """Serves one plan and those that replace it. What it finds is cached, where the resolver reads it."""

    def __init__(self, network: Network, progress: Progress) -> None:
        self._network, self._progress = network, progress
        self._tries: Counter[str] = Counter()

    def learn(self, plan: Plan) -> bool:
        """Return whether anything was found that the plan did not know."""
        packages: list[PlannedPackage] = [*plan.conda, *plan.pip]
        learnt = self._scan(plan, self._worth_scanning(packages))
        learnt = learnt or self._compare_symbols(plan, packages)
        self._tries.update(learnt)
        for name in learnt:
            if self._tries[name] > _MAX_TRIES:
                raise _giving_up(name, plan)
        return bool(learnt)

    def _worth_scanning(self, packages: list[PlannedPackage]) -> list[PlannedPackage]:
        def is_suspect(package: PlannedPackage) -> bool:
            return may_hold_gpu_code(package, lambda: self._may_have_libraries(package))

        unread = [each for each in packages if identities_of(each) and not is_scanned(identities_of(each))]
        with ThreadPoolExecutor(_THREADS) as pool:
            return list(compress(unread, pool.map(is_suspect, unread)))

    def _may_have_libraries(self, package: PlannedPackage) -> bool:
        """List a wheel for any platform where it lies. Nearly all of those are pure Python."""
        if isinstance(package, CondaPackage) or not is_tagged_pure(package):
            return True
        cached = wheel_cache.find_file(package)
        if not cached and package.size < _WORTH_LISTING_REMOTELY:
            return True
        names = wheel_files(self._network, cached.as_uri() if cached else package.url)
        if any(map(_BINARY_NAME.search, names)):
            return True
        remember_scan(identities_of(package), None)
        return False

    def _scan(self, plan: Plan, packages: list[PlannedPackage]) -> list[str]:
        if not packages:
            return []
        platform = plan.target.platform
        before = known_builds_of(packages, platform)
        fetched = fetch(plan, self._network, self._progress, only={p.name for p in packages})
        learnt = []
        with self._progress.step(f"Scanning {counted(packages, 'package')}"):
            for package in packages:
                path = (fetched.conda if isinstance(package, CondaPackage) else fetched.pip)[package.name]
                source, identities = source_of(package), identities_of(package)
                build = scan_package(package.name, package.version, source, platform, path, identities)
                links = source != "conda" and remember_links(identities, outside_names(members(path)))
                if build or links or package in before:  # finding no GPU code corrects the catalog too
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
            fetched = fetch(plan, self._network, self._progress, only=holders)
            step = f"Comparing {counted(extensions, 'package')} with {used}"
            with self._progress.step(step):
                files = [*fetched.conda.values(), *fetched.pip.values()]
                for extension, build in extensions.items():
                    remember_missing_symbols(build, used, missing := missing_symbols(build, files))
                    if missing:
                        learnt.append(extension)
        return learnt


def _giving_up(name: str, plan: Plan) -> Refusal:
    message = f"{name} did not fit in {_MAX_TRIES} tries with older releases, so the search gave up."
    hint = f"Pin {name} and its framework to releases that were made for each other and this card."
    causes = [rejection.finding for rejection in plan.rejected if rejection.build.name == name]
    return Refusal(*causes[:1], Finding(Code.UNSATISFIABLE, message, hint))
