"""What the resolver must satisfy: the spec, and all that its dependencies imply."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.specifiers import SpecifierSet

from conda_gpuenv.catalog.frameworks import Framework
from conda_gpuenv.models.build import Build
from conda_gpuenv.models.findings import Code, Finding, note
from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.models.plan import spec_name
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.resolve.as_of import AsOf
from conda_gpuenv.resolve.conflicts import Conflict, Kind, Unsolvable

ANY_SOURCE = frozenset({"conda", "pypi", "vendor"})
CONDA_ONLY = frozenset({"conda"})
WHEELS_ONLY = ANY_SOURCE - CONDA_ONLY


def as_written(versions: SpecifierSet | str) -> str:
    """Format a range as a spec writes it: "3.10", not "==3.10.*"."""
    return re.sub(r"==([\d.]+)\.\*", r"\1", str(versions))


@dataclass(frozen=True)
class FrameworkRequirement:
    framework: Framework
    version: SpecifierSet = field(default_factory=SpecifierSet)
    sources: frozenset[str] = ANY_SOURCE
    cuda: str | None = None  # from a version such as "2.1.0+cu118"
    wheel: str = ""  # the URL or path of the one wheel to take
    wheel_name: str = ""  # an old name of its wheels, such as cupy-cuda110
    conda_spec: str = ""  # a match spec that names a channel or a build

    def __str__(self) -> str:
        sources = "" if self.sources == ANY_SOURCE else f" from {' or '.join(sorted(self.sources))}"
        return self.conda_spec or f"{self.framework.name} {as_written(self.version)}".rstrip() + sources


@dataclass(frozen=True)
class Requirements:
    spec: Spec
    cpu: bool
    frameworks: Mapping[str, FrameworkRequirement]
    python: SpecifierSet
    cuda: SpecifierSet = field(default_factory=SpecifierSet)
    cudnn: SpecifierSet = field(default_factory=SpecifierSet)
    components: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()  # the other dependencies, which go to the solvers as they are
    pip: tuple[str, ...] = ()
    extensions: Mapping[str, SpecifierSet] = field(default_factory=dict)  # such as torchvision
    notes: tuple[Finding, ...] = ()
    packages: tuple[Build, ...] = ()  # the other GPU packages, in the builds that the solvers last chose
    constraints: tuple[str, ...] = ()  # the spec's, for uv
    hashes: Mapping[str, frozenset[str]] = field(default_factory=dict)  # these must come as wheels
    on_cpu: frozenset[str] = frozenset()  # the frameworks whose CPU build from conda is wanted
    # The spec's constraints on frameworks and their companions. Each applies once something asks for one.
    framework_constraints: Mapping[str, SpecifierSet] = field(default_factory=dict)
    as_of: AsOf = field(default_factory=AsOf)

    @property
    def uses_pytorch_cuda(self) -> bool:
        """Whether the spec lists the package that selects the `pytorch` channel's builds."""
        return "pytorch-cuda" in map(spec_name, self.spec.conda)

    @property
    def listed(self) -> set[str]:
        """The names of the dependencies that go to the solvers."""
        return {each.name for each in parse_requirements(self.pip)} | set(map(spec_name, self.conda))

    @property
    def needs_nvidia_wheels(self) -> bool:
        return any(build.needs_nvidia_wheels for build in self.packages)

    def with_packages(self, builds: Sequence[Build]) -> Requirements:
        """Add the GPU packages, and the libraries that they are sure to load."""
        loaded = [name for build in builds if build.kernels or not build.doubt for name in build.loads]
        return replace(self.with_components(*loaded), packages=tuple(builds))

    def with_components(self, *names: str) -> Requirements:
        return self if self.cpu else replace(self, components=(*dict.fromkeys((*self.components, *names)),))

    def with_extension(self, name: str, version: SpecifierSet | str = "") -> Requirements:
        both = self.extensions.get(name, SpecifierSet()) & version & self.framework_constraints.get(name, "")
        return replace(self, extensions={**self.extensions, name: both})

    def with_note(self, finding: Finding) -> Requirements:
        return replace(self, notes=(*self.notes, finding))

    def with_limits(
        self, asker: str, *, cuda: SpecifierSet | str = "", cudnn: SpecifierSet | str = ""
    ) -> Requirements:
        """Add the limits that a dependency sets. A refusal names them by their keys, hence the note."""
        keys = [f"cuda.{key} = {as_written(v)}" for key, v in (("version", cuda), ("cudnn", cudnn)) if v]
        if not keys:
            return self
        limited = replace(self, cuda=self.cuda & cuda, cudnn=self.cudnn & cudnn)
        if self.spec.kind != "spec":
            keys = [f"{key} {as_written(v)}" for key, v in (("CUDA", cuda), ("cuDNN", cudnn)) if v]
            return limited.with_note(note(f"{asker} asks for {' and '.join(keys)}."))
        return limited.with_note(note(f"{asker} counts as {' and '.join(keys)}."))

    def with_framework(self, new: FrameworkRequirement, asker: str, *, listed: bool = False) -> Requirements:
        """Add a framework, or narrow its requirement. `listed` says that a line of the file names it."""
        name = new.framework.name
        new = replace(new, version=new.version & self.framework_constraints.get(name, ""))
        if name not in self.frameworks:
            added = replace(self, frameworks={**self.frameworks, name: new})
            if listed and self.spec.kind != "spec":  # such a file has no other way to name a framework
                return added
            message = f"{asker} needs {new.framework.title}, so it is planned as a framework."
            return added.with_note(note(message))
        old = self.frameworks[name]
        if not old.sources & new.sources:
            message = f"{self.spec.file}: {asker} needs {new}, and frameworks.{name} asks for {old}."
            hint = f"Remove frameworks.{name}.source, or take that dependency from the same place."
            if self.spec.kind != "spec":
                message = f"{self.spec.file}: {asker} needs {new}, and another entry needs {old}."
                hint = f"List {new.framework.title} and its companions either for conda or for pip."
            raise Unsolvable(Conflict(Kind.BUILDS, (Finding(Code.UNSATISFIABLE, message, hint),)))
        both = FrameworkRequirement(
            new.framework,
            old.version & new.version,
            old.sources & new.sources,
            new.cuda or old.cuda,
            new.wheel or old.wheel,
            new.wheel_name or old.wheel_name,
            new.conda_spec or old.conda_spec,
        )
        return replace(self, frameworks={**self.frameworks, name: both})
