"""Choose the files that describe a project's environment."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.project.instructions import Instructions, is_package
from conda_gpuenv.project.tree import Tree, basename, is_aside, join, parent
from conda_gpuenv.spec.claiming import has_gpuenv_key

_ENVIRONMENT = re.compile(
    r"(?:.*/)?(?:(?:env|conda)[^/]*|[^/]*env(?:ironment)?|(?:env\w*|conda)/[^/]+)\.ya?ml", re.I
)
_REQUIREMENTS = re.compile(
    r"(?:.*/)?(?:[^/]*(?:requi?re?ments?|reqs)[^/]*|requirements/[^/]+)\.(?:txt|in)", re.I
)
# Folders that hold the project's lists, and are no project themselves.
_LIST_FOLDERS = re.compile(r"requirements|envs?|environments?|conda|docker|install|setup|scripts", re.I)
_FOR_OTHERS = {
    *(
        "dev",
        "develop",
        "development",
        "test",
        "tests",
        "testing",
        "doc",
        "docs",
        "readthedocs",
        "lint",
        "ci",
    ),
    *("optional", "extra", "extras", "mac", "macos", "osx", "darwin", "apple", "mps", "m1", "arm", "arm64"),
    *("cpu", "rocm", "amd", "intel", "xpu", "npu", "tpu", "jetson", "colab", "directml", "constraints"),
    *(("linux", "ubuntu") if os.name == "nt" else ("win", "windows")),
}
_PLAIN = {"requirements", "requirement", "environment", "env", "conda", "txt", "yml", "yaml"}
_FOR_ALL = {"base", "common", "core", "main", "runtime", "prod", "default"}


@dataclass(frozen=True)
class Choice:
    homes: list[str]  # the folders in which the project lies
    lists: list[str]  # environment and requirements files; of two that disagree, the earlier wins
    packages: list[str]  # the folders of its own packages
    passed_over: list[str]  # these still name distributions that an import may need


def choose(tree: Tree, instructions: Instructions) -> Choice:
    """Raises Refusal where the folder holds several projects, and nothing says which is meant."""
    lists = [file for file in tree.named(r".*\.(?:ya?ml|txt|in)") if _is_list(tree, file)]
    homes = _homes(tree, lists, instructions)
    own = [file for file in lists if _home_of(file) in homes]
    taken = [file for file in own if file.endswith("ml") and has_gpuenv_key(tree.root / file)][:1]
    packages = [home for home in homes if is_package(tree, home)]
    if not (packages or own):  # a backend may find all by itself
        packages = [home for home in homes if "build-system" in tree.text(join(home, "pyproject.toml"))]
    if not taken and not any("tool.gpuenv" in tree.text(join(home, "pyproject.toml")) for home in packages):
        usable = [file for file in own if not _words(file) & _FOR_OTHERS] or ([] if packages else own)
        told = _told(instructions)
        # An environment file that instructions for pip never mention is mostly an old export.
        if any(step.is_firm for step in instructions.of("folder")) and not all(
            f.endswith("ml") for f in usable
        ):
            usable = [file for file in usable if not file.endswith("ml")]
        usual = [file for home in homes for file in _usual([f for f in usable if _home_of(f) == home])]
        # Instructions that add only one of the lesser lists leave the main one to the package.
        taken = (
            told
            if any(_rank(file) == 0 for file in told)
            else [*told, *(f for f in usual if not told or _rank(f) == 0)]
        )
    taken = [file for file in taken if not any(_takes_in(tree, home, file) for home in packages)]
    taken.sort(key=lambda file: not file.endswith("ml") and _rank(file) == 2)
    return Choice(homes, taken, packages, [file for file in own if file not in taken])


def _takes_in(tree: Tree, home: str, file: str) -> bool:
    """Whether the package's dependencies are this very file."""
    name = re.escape(file.removeprefix(f"{home}/"))
    pattern = rf"""^(?:dynamic\.)?dependencies\b[^#\n]*\bfile\s*=[^#\n]*["']{name}["']"""
    return bool(re.search(pattern, tree.text(join(home, "pyproject.toml")), re.M))


def _is_list(tree: Tree, file: str) -> bool:
    if _ENVIRONMENT.fullmatch(file):
        return not is_aside(file) and bool(
            re.search(r"^\W*(?:dependencies|gpuenv)\W*:", tree.text(file), re.M | re.I)
        )
    return bool(_REQUIREMENTS.fullmatch(file))


def _home_of(file: str) -> str:
    folder = parent(file)
    return parent(folder) if _LIST_FOLDERS.fullmatch(basename(folder)) else folder


def _homes(tree: Tree, lists: list[str], instructions: Instructions) -> list[str]:
    folders = [folder for folder in tree.folders if folder.count("/") < 2 and not is_aside(folder)]
    listing = set(map(_home_of, lists))
    homes = [
        folder
        for folder in folders
        if folder in listing or (is_package(tree, folder) and not _is_operator(tree, folder))
    ]
    if "" in homes or not homes:
        return [""]
    homes = [home for home in homes if parent(home) not in homes]
    steps = instructions.of("file", "folder")
    named = {_home_of(step.value) if step.kind == "file" else step.value for step in steps if step.is_firm}
    run = [step.value for step in instructions.of("run")]
    meant = [home for home in homes if home in named]
    meant = meant or [home for home in homes if any(script.startswith(f"{home}/") for script in run)][:1]
    if meant:
        return meant
    if run or any(name.endswith(".py") for name in tree.folders.get("", ())):
        return [""]
    if len(homes) > 1:
        message = f"{tree.root} holds several projects: {', '.join(homes)}."
        raise Refusal.of(Code.USAGE, message, f"Name one of them, such as {tree.root / homes[0]}.")
    return homes


def _is_operator(tree: Tree, folder: str) -> bool:
    script = tree.text(join(folder, "setup.py"))
    return "ext_modules" in script and "install_requires" not in script


def _words(file: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", basename(file).lower()))


def _rank(file: str) -> int:
    """0 for a list that everyone needs, 1 for one for NVIDIA's cards, and 2 for any other."""
    words = _words(file) - _PLAIN
    if words <= _FOR_ALL:
        return 0
    return 1 if any(re.fullmatch(r"gpu|nvidia|linux|cuda\d*|cu\d+", word) for word in words) else 2


def _told(instructions: Instructions) -> list[str]:
    """The files that the instructions install. A second environment, or CUDA, is an alternative."""
    steps = [
        step for step in instructions.of("file") if step.is_firm and not _words(step.value) & _FOR_OTHERS
    ]
    taken: list[str] = []
    for step in steps:
        is_environment = step.value.endswith("ml")
        rivals = [
            f for f in taken if (f.endswith("ml") and is_environment) or _rank(f) == _rank(step.value) == 1
        ]
        is_with_first = (step.line.file, step.line.heading) == (steps[0].line.file, steps[0].line.heading)
        if (
            not rivals
            and step.value not in taken
            and (is_with_first or (not is_environment and _rank(step.value) < 2))
        ):
            taken.append(step.value)
    return taken


def _usual(files: list[str]) -> list[str]:
    """The plainest environment file and requirements file, and the latter's addition for the GPU."""
    files = sorted(files, key=lambda file: (_rank(file), file.count("/"), len(file), file))
    environments = [file for file in files if file.endswith("ml")][:1]
    requirements = [file for file in files if not file.endswith("ml")]
    for_gpu = [file for file in requirements if _rank(file) == 1][-1:]
    plain = [file for file in requirements if _rank(file) == 0][:1]
    return [*environments, *([*for_gpu, *plain] or ([] if environments else requirements[:1]))]
