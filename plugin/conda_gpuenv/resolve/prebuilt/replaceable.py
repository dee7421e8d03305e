"""Which of a plan's source packages a prebuilt release may stand in for, and which releases."""

from __future__ import annotations

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from conda_gpuenv.catalog.packages import package_named
from conda_gpuenv.indexes.index import linked_files
from conda_gpuenv.models.package import Package
from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.resolve.prebuilt.finder import SourcePackage
from conda_gpuenv.resolve.problem import Problem
from conda_gpuenv.resolve.releases import releases_of

# llama-cpp-python has been in one series for years, and each release serves further models.
_NEAR_RELEASES = 5


def source_packages(problem: Problem, plan: Plan | None) -> list[SourcePackage]:
    """The catalog's packages that would be compiled from an index's sdist."""
    if problem.requirements.cpu:
        return []
    listed = parse_requirements(problem.requirements.pip)
    selected = problem.constraints.selection.packages if problem.constraints.selection else ()
    chosen = plan.pip if plan else selected
    sdists = {p.name: p.version for p in chosen if (p.kind, p.origin) == ("sdist", "index")}
    if plan is None:  # perhaps for want of nvcc, or because the target's platform is another
        sdists = {each.name: "" for each in listed if not each.url} | sdists
    found = []
    for name, version in sdists.items():
        package = package_named(name)
        if package and package.compiles_cuda and not _is_customised(name, package, problem):
            allowed = SpecifierSet(",".join(str(each.specifier) for each in listed if each.name == name))
            if versions := _versions(name, package, allowed, version if plan else "", problem):
                found.append(SourcePackage(name, package, versions))
    return found


def _is_customised(name: str, package: Package, problem: Problem) -> bool:
    """Whether the spec asks for its own build: by name, hash or switch, a CPU framework or a local copy."""
    network, required = problem.finder.network, problem.requirements
    return (
        name in required.spec.file_rules.no_binary
        or name in required.hashes
        or package.extends in required.on_cpu
        or not required.spec.variables.keys().isdisjoint(package.build_variables)
        or any(linked_files(network, page, name) for page in network.settings.find_links)
    )


def _versions(
    name: str, package: Package, allowed: SpecifierSet, planned: str, problem: Problem
) -> list[Version]:
    """The locked or installed release; else the last few of the planned series; with no plan, any."""
    releases = releases_of(problem.finder.network, name).values()
    with_sdist = [release.version for release in releases if release.sdist and not release.sdist.yanked]
    versions = sorted(allowed.filter(with_sdist), reverse=True)
    preferences = problem.preferences
    in_conda = (preferences.conda[each][0] for each in package.conda_names if each in preferences.conda)
    held = {version.partition("+")[0] for version in (preferences.pip.get(name, ""), *in_conda)}
    if kept := [version for version in versions if str(version) in held]:
        return kept
    if not planned:
        return versions
    newest = Version(planned).release
    near = [
        version for version in versions if version.release[:2] == newest[:2] and version.release <= newest
    ]
    return near[:_NEAR_RELEASES]
