"""Which folders a spec builds besides what uv finds, and the order in which source packages are built."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from packaging.utils import canonicalize_name

from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.models.plan import PipPackage
from conda_gpuenv.models.spec import FolderBuild, Spec
from conda_gpuenv.sources.declared import SourceInfo


def with_own_builds(packages: Iterable[PipPackage], spec: Spec) -> tuple[PipPackage, ...]:
    """Add the project's own package and builds. They need no solve: the spec lists their dependencies."""
    own = {}
    for each in [*([FolderBuild(".", spec.project, "editable")] if spec.project else ()), *spec.builds]:
        in_place, folder = each.mode == "in-place", str((spec.folder / each.path).resolve())
        name = canonicalize_name(f"{each.name}-in-place" if in_place else each.name)
        package = PipPackage(
            name, "", "editable", url=folder, origin="url", in_place=in_place, optional=each.optional
        )
        own[name] = replace(package, kind="directory") if each.mode == "wheel" else package
    return (*(package for package in packages if package.name not in own), *own.values())


def needed_by(info: SourceInfo, sources: Mapping[str, SourceInfo]) -> list[str]:
    """The others among `sources` that a build requires or imports."""
    names = {each.name for each in parse_requirements(info.build_requirements)}
    names.update(map(canonicalize_name, info.imports))
    imports = set(info.imports) - set(info.modules)
    return [
        name
        for name, each in sources.items()
        if each is not info and (name in names or imports & {*each.modules})
    ]


def in_order(sources: Mapping[str, SourceInfo]) -> list[str]:
    """Each after those that it needs. A circle is cut where it closes."""
    order: list[str] = []

    def add(name: str, above: tuple[str, ...]) -> None:
        if name not in (*order, *above):
            for other in needed_by(sources[name], sources):
                add(other, (*above, name))
            order.append(name)

    for name in sources:
        add(name, ())
    return order
