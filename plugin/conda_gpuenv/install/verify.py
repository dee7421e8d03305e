"""Read the files of a plan, and remember what they show, so that the next plan rests on no guess."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.catalog.lookup import find_build, remember_build
from conda_gpuenv.catalog.supplies import CONDA_CUDNN
from conda_gpuenv.install.fetch.files import Fetched, fetch
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.models.build import CUDNN, Build
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.resolve.pypi_names import file_of, provided_by, remember_names
from conda_gpuenv.resolve.resolver import Resolver
from conda_gpuenv.scan.framework_builds import scan_build
from conda_gpuenv.storage import cache_dir


def learn(plan: Plan, resolver: Resolver, progress: Progress, scanned: set[tuple[str, ...]]) -> bool:
    """Scan one unmeasured build, or else read conda's Python packages. True if that calls for a new plan."""
    build = next((build for build in plan.builds if plan.cuda and build.evidence != "measured"), None)
    if build is None:
        return _learn_names(plan, resolver, progress)
    if build.identities in scanned:
        message = f"What was measured of {build} cannot be kept in {cache_dir()}."
        hint = "Make that folder writable, or set CONDA_GPUENV_CACHE_DIR to one that is."
        raise Refusal.of(Code.INVALID_FILE, message, hint)
    scanned.add(build.identities)
    _measure(build, fetch(plan, resolver.network, progress, only=_packages_holding(build, plan)), progress)
    resolver.forget_builds()
    return True


def _packages_holding(build: Build, plan: Plan) -> set[str]:
    """The plan's packages that hold the build's binaries."""
    if build.package == CUDNN:
        return {*CONDA_CUDNN, *(p.name for p in plan.pip if p.name.startswith("nvidia-cudnn-cu"))}
    framework = frameworks()[build.package]
    return {*framework.conda.packages, *framework.distributions}


def _measure(build: Build, fetched: Fetched, progress: Progress) -> None:
    # Behind a mirror that lists no hashes, the download may turn out to be a file that is known.
    hashes = [package.sha256 for package in fetched.plan.pip if package.name in fetched.pip]
    known = find_build(build.package, build.version, build.source, build.platform, identities=hashes)
    if known and known.evidence == "measured" and len(hashes) == 1:
        remember_build(replace(known, identities=build.identities))
        return
    with progress.step(f"Scanning {build}"):
        remember_build(scan_build(build, [*fetched.conda.values(), *fetched.pip.values()], build.identities))


def _learn_names(plan: Plan, resolver: Resolver, progress: Progress) -> bool:
    """Whether a conda package turned out to hold other distributions than its name suggests."""
    if not (plan.pip and resolver.spec.conda):
        return False
    assumed = provided_by(plan.conda, resolver.pypi_names)
    files = {p.name: file_of(p) for p in assumed.values() if file_of(p) not in resolver.pypi_names}
    surprises = {
        files[name]: found
        for name, folder in fetch(plan, resolver.network, progress, only=files).conda.items()
        if (found := _distributions(folder)) and not assumed.keys() >= set(found)
    }
    if surprises:
        resolver.pypi_names |= surprises
        remember_names(surprises)
    return bool(surprises)


def _distributions(folder: Path) -> list[str]:
    places = ("site-packages", "lib/python*/site-packages", "Lib/site-packages")
    found = [
        path for place in places for kind in ("dist", "egg") for path in folder.glob(f"{place}/*.{kind}-info")
    ]
    return sorted({canonicalize_name(path.stem.partition("-")[0]) for path in found})
