"""A spec after validation, with its recipes merged in and its names in canonical form."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import date
from pathlib import Path
from typing import Any, Literal

from conda_gpuenv.models.findings import Finding

SourceChoice = Literal["any", "conda", "pypi", "vendor"]
BuildMode = Literal["wheel", "editable", "in-place"]
FileKind = Literal["spec", "environment", "requirements", "pyproject", "conda-list"]


def as_tuple(names: str | Iterable[str]) -> tuple[str, ...]:
    """One name stands for a list of one, and not for its letters."""
    return (names,) if isinstance(names, str) else tuple(names)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The flags that decide what a file means. The same file with the same options gives the same spec."""

    extras: tuple[str, ...] = ()  # these three are for a pyproject.toml
    groups: tuple[str, ...] = ()
    install_project: bool = True
    with_packages: tuple[str, ...] = ()  # pip requirements to add
    channels: tuple[str, ...] = ()  # these come before the file's
    override_channels: bool = False
    as_of: date | None = None
    adapt: bool = False
    python: str | None = None  # a version or a range, as the spec's key takes it
    # Set where a folder was given: the way to it from the file that leads, so that the file stands for it.
    project_root: str | None = None

    def as_keywords(self) -> dict[str, Any]:
        return {option.name: getattr(self, option.name) for option in fields(ReadOptions)}

    def over(self, remembered: ReadOptions) -> ReadOptions:
        """Each option that is given here replaces the remembered one."""
        return replace(remembered, **{name: getattr(self, name) for name in self.to_json()})

    def to_json(self) -> dict[str, Any]:
        """Only the options that differ from the default."""
        values = self.as_keywords() | {"as_of": self.as_of and self.as_of.isoformat()}
        given = {name: value for name, value in values.items() if value != getattr(ReadOptions, name)}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in given.items()}

    @staticmethod
    def from_json(values: Mapping[str, Any]) -> ReadOptions:
        """Raises ValueError for what `to_json` cannot have written."""
        defaults = ReadOptions().as_keywords()
        for name, value in values.items():
            if isinstance(defaults.get(name), tuple):
                is_valid = isinstance(value, list) and all(isinstance(item, str) for item in value)
            else:
                is_valid = name in defaults and isinstance(value, str if defaults[name] is None else bool)
            if not is_valid:
                raise ValueError(f"{name!r} is not known, or holds the wrong kind of value")
        given: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}
        if given.get("as_of"):
            given["as_of"] = date.fromisoformat(given["as_of"])
        return ReadOptions(**given)


@dataclass(frozen=True)
class FrameworkSpec:
    version: str = ""  # a PEP 440 specifier set, so "2.6" arrives as "==2.6.*"; empty for any
    source: SourceChoice = "any"


@dataclass(frozen=True)
class CudaSpec:
    version: str = ""  # specifier sets, as in FrameworkSpec
    cudnn: str = ""
    components: tuple[str, ...] = ()
    compat: bool = False


@dataclass(frozen=True)
class SourceSettings:
    """What is None or empty is left to conda's and pip's configuration. URLs are in reference form."""

    channels: tuple[str, ...] = ()
    adds_channels: bool = False  # the configured channels follow these, as conda has it for environment.yml
    index_url: str | None = None
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()  # URLs or absolute paths
    vendor_indexes: bool | None = None
    vendor_mirrors: Mapping[str, str] = field(default_factory=dict)  # by the catalog's vendor keys
    no_index: bool = False  # only `find_links` serve wheels
    prereleases: bool = False


@dataclass(frozen=True)
class FileRules:
    """Which files some pip packages may come as, by their canonical names."""

    no_binary: tuple[str, ...] = ()
    only_binary: tuple[str, ...] = ()  # or ":all:"
    only_links: tuple[str, ...] = ()  # from find-links, and from no index

    def tables(self) -> dict[str, tuple[str, ...]]:
        return {key.name.replace("_", "-"): getattr(self, key.name) for key in fields(self)}


@dataclass(frozen=True)
class TargetSpec:
    gpus: tuple[str, ...] = ()
    driver: str | None = None
    platform: str | None = None
    glibc: str | None = None
    cpu: bool = False  # it has no card, and gets CPU builds

    def __post_init__(self) -> None:
        object.__setattr__(self, "gpus", as_tuple(self.gpus))


@dataclass(frozen=True)
class FolderBuild:
    """A folder of the project to build. What it depends on is listed in the spec, and not asked of it."""

    path: str  # from the spec's folder
    name: str  # of the distribution; for an in-place build, of the folder
    mode: BuildMode = "wheel"  # "in-place" is `setup.py build_ext --inplace`, which installs nothing
    optional: bool = False  # its failure is a warning


@dataclass(frozen=True)
class Inference:
    """Something that was added or built unasked."""

    name: str
    reason: str
    source: str  # the file and line that called for it
    requirement: str = ""  # the line of the spec that it became, if any
    module: str = ""  # that its file must be seen to hold
    key: str = "pip"  # the field of the spec that has the line

    def to_json(self) -> dict[str, str]:
        return {"name": self.name, "reason": self.reason, "source": self.source}


@dataclass(frozen=True)
class ProjectImport:
    statement: str
    source: str  # its file and line
    folders: tuple[str, ...]  # from the project's root: the current one, then those on sys.path


@dataclass(frozen=True)
class Survey:
    """What reading a whole folder has found, besides the spec's own keys."""

    root: Path
    day: date | None = None  # of its last commit to code or dependencies
    imports: tuple[ProjectImport, ...] = ()  # those of its entry points
    named: tuple[Inference, ...] = ()  # requirements that it mentions and does not ask everyone to install
    command: str = ""  # the first that its instructions run
    findings: tuple[Finding, ...] = ()  # on the inferences that planning has taken back


@dataclass(frozen=True)
class UsedRecipe:
    name: str
    location: str  # without credentials
    sha256: str
    remote: bool = False
    # What it sets under [sources] and [variables], as "key = value" lines to show before installing.
    brings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Spec:
    name: str | None = None
    python: str = ""  # a specifier set
    frameworks: Mapping[str, FrameworkSpec] = field(default_factory=dict)  # in order of priority
    cuda: CudaSpec | None = None
    conda: tuple[str, ...] = ()  # conda match specs
    # PEP 508 requirements, bare URLs, paths and "-e PATH"; relative paths start at `folder`.
    pip: tuple[str, ...] = ()
    sources: SourceSettings = SourceSettings()
    variables: Mapping[str, str] = field(default_factory=dict)
    targets: Mapping[str, TargetSpec] = field(default_factory=dict)
    recipes: tuple[UsedRecipe, ...] = ()
    findings: tuple[Finding, ...] = ()  # warnings from reading it
    file: str = "the spec"  # for messages
    folder: Path = Path()
    relative_paths: tuple[Path, ...] = ()  # where those that it gives lead; they move with the project
    constraints: tuple[str, ...] = ()  # limits on pip packages, if anything asks for them
    overrides: tuple[str, ...] = ()  # these replace what any pip package declares for the same name
    # The hashes that a file must have one of, as "sha256:…", for each requirement such as "numpy==1.26.4".
    hashes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    project: str | None = None  # the package in `folder`, to install editable; `pip` has its dependencies
    file_rules: FileRules = FileRules()
    builds: tuple[FolderBuild, ...] = ()
    inferred: tuple[Inference, ...] = ()
    survey: Survey | None = None
    as_of: date | None = None
    kind: FileKind = "spec"
    has_default_name: bool = False  # `name` is the folder's, and so differs between checkouts
    options: ReadOptions = ReadOptions()  # that it was read with; paths are absolute, URLs in reference form

    @property
    def day(self) -> date | None:
        """That which is given, else that of the folder's history."""
        return self.as_of or (self.survey.day if self.survey else None)

    def noting(self, *findings: Finding) -> Spec:
        survey = self.survey and replace(self.survey, findings=(*self.survey.findings, *findings))
        return replace(self, survey=survey)

    def place(self, key: str) -> str:
        """How a message names a key such as cuda.version. Other kinds of file lack it, and go by name."""
        return key if self.kind == "spec" else Path(self.file).name

    def vendor_switch(self, on: bool) -> str:
        """The advice on how to turn the vendors' indexes on or off, for this kind of file."""
        if self.kind == "spec":
            return f"Set sources.vendor-indexes = {str(on).lower()} in the spec"
        return f"Set plugins.gpuenv_vendor_indexes to {str(on).lower()} in .condarc"
