"""What pip and uv are told about an environment, so that they leave its GPU packages alone.

A constraints file pins those packages, and forbids the other distributions that install the same files.
It also keeps other packages, such as NumPy, within the versions that the GPU packages work with.
Where an installed package requires one of the others by name, a placeholder says that it is provided.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from conda_gpuenv.catalog import read_data
from conda_gpuenv.catalog.classify import classify
from conda_gpuenv.catalog.cuda import releases
from conda_gpuenv.catalog.frameworks import Framework, frameworks, within
from conda_gpuenv.catalog.libraries import components
from conda_gpuenv.catalog.packages import packages
from conda_gpuenv.models.versions import numbers
from conda_gpuenv.prefix.environment import PLACEHOLDER, Environment, requirement_name
from conda_gpuenv.prefix.record import Record
from conda_gpuenv.runtime.loader.pip_guard import (
    CONSTRAINTS,
    SWITCH,
    forbid,
    installed_versions,
    limit,
    normalise,
    pin,
)
from conda_gpuenv.runtime.loader.trigger import is_switched_off
from conda_gpuenv.runtime.scripts import InPrefix, SearchPath

_NOTICE = "# Written by conda-gpuenv, and written again whenever the environment changes."


def guard_files(environment: Environment, record: Record) -> dict[str, bytes]:
    """Return the constraints file and the placeholders, by path from the prefix.

    An environment that no plan has made gets neither.
    """
    if not (environment.is_conda and environment.site_packages and record.requested):
        return {}
    installed = installed_versions(str(environment.site_packages))
    for folder in environment.placeholders:
        installed.pop(normalise(folder.stem.rpartition("-")[0]), None)
    by_hand = environment.wheels.keys() - record.pip.keys()
    pinned, twins = _catalog_packages(environment, record, installed, by_hand)
    pinned |= _extensions(environment, pinned | twins.keys()) - by_hand
    nvidia = {name for name in installed.keys() - by_hand if (info := classify(name)) and info.is_nvidia}
    pinned |= nvidia
    forbidden = {*twins, *_nvidia_wheels([*nvidia, *environment.conda_packages])}

    provided = _renamed(environment) | _libraries_from_conda(environment, record) | twins
    required = _required(environment, provided.keys() - installed.keys())
    placeholders = {name: ".".join(map(str, numbers(provided[name]))) or "0" for name in required}
    site = environment.site_packages.relative_to(environment.prefix).as_posix()
    files = {f"{site}/{path}": text for each in placeholders.items() for path, text in _placeholder(*each)}

    lines = _limits(environment, record, installed, pinned - nvidia)
    lines |= {name: forbid(name) for name in forbidden - installed.keys()}
    lines |= {name: pin(name, placeholders[name]) for name in forbidden & placeholders.keys()}
    lines |= {name: pin(name, installed[name]) for name in pinned if not _is_editable(environment, name)}
    if lines and not is_switched_off(record.variables.get(SWITCH, "")):
        files[CONSTRAINTS] = "\n".join([_NOTICE, *(lines[name] for name in sorted(lines)), ""])
    return {path: text.encode() for path, text in files.items()}


def written_files(environment: Environment) -> list[Path]:
    """Return the files of the guard that are there now."""
    files = [file for folder in environment.placeholders for file in folder.iterdir()]
    return [*files, *environment.prefix.glob(CONSTRAINTS)]


def uv_variables(environment: Environment, record: Record) -> dict[str, SearchPath]:
    """Return UV_CONSTRAINT. uv runs no Python, and a uv.toml of ours would hide the user's."""
    # uv splits the value at spaces, so a path with one must be a URL.
    is_split = " " in str(environment.prefix)
    ours = (environment.prefix / CONSTRAINTS).as_uri() if is_split else InPrefix(f"/{CONSTRAINTS}")
    return {"UV_CONSTRAINT": SearchPath([ours, *record.variables.get("UV_CONSTRAINT", "").split()], " ")}


def _catalog_packages(
    environment: Environment, record: Record, installed: dict[str, str], by_hand: set[str]
) -> tuple[set[str], dict[str, str]]:
    """Return the catalog's installed distributions, and their absent twins with the version of each."""
    pinned: set[str] = set()
    twins: dict[str, str] = {}
    for package in packages().values():
        names = {*package.distributions, *package.twins}
        present = names & installed.keys()
        conda = [
            environment.conda_packages[n] for n in package.conda_names if n in environment.conda_packages
        ]
        gpu_names = (
            {w.name for w in package.wheels} if isinstance(package, Framework) else package.distributions
        )
        # A CPU twin that came as a mere dependency needs no guard.
        if package.name in record.frameworks or (present - by_hand) & gpu_names or (conda and present):
            pinned |= present
            versions = [*(p.version for p in conda), *(installed[name] for name in sorted(present))]
            if versions:
                twins |= dict.fromkeys(names - present, versions[0])
    return pinned, twins


def _limits(
    environment: Environment, record: Record, installed: dict[str, str], gpu_packages: set[str]
) -> dict[str, str]:
    """Return a line for each package of which the GPU packages work with only some versions.

    pip heeds neither the catalog, nor conda's records, nor what an installed package requires.
    """
    if not gpu_packages:
        return {}
    from conda_gpuenv.models.pip_requirements import requirements_in_effect  # slow to import

    texts = [
        text
        for name in sorted(gpu_packages & environment.distributions.keys())
        if not _is_editable(environment, name)
        for text in environment.distributions[name].requires
    ]
    for name, build in record.frameworks.items():
        framework, channel = frameworks()[name], None
        for package in environment.packages_of(framework):
            if package.manager == "conda":
                channel = re.sub(r"/(noarch|\w+-(64|aarch64))$", "", package.conda_record.get("channel", ""))
                texts += [text for text in package.requires if requirement_name(text) in installed]
        for need in framework.needs:
            if need.applies_to(build["version"], environment.platform, channel):
                texts += [*need.limits, *need.python]
    limits: dict[str, set[str]] = {}
    for each in requirements_in_effect(texts, environment.python_version, environment.platform, ()):
        name = normalise(each.name)
        # What the plan has overridden is no limit.
        if each.specifier and (name not in installed or within(installed[name], str(each.specifier))):
            limits.setdefault(name, set()).update(map(str, each.specifier))
    return {name: limit(name, ",".join(sorted(parts))) for name, parts in limits.items()}


def _extensions(environment: Environment, gpu_packages: Collection[str]) -> set[str]:
    """Return the distributions that require a framework and hold compiled code, catalogued or not."""
    linked = {name for name in gpu_packages if (info := classify(name)) and info.framework}
    return {
        name
        for name, package in environment.distributions.items()
        if any(requirement_name(text) in linked and "extra" not in text for text in package.requires)
        and any(file.endswith((".so", ".pyd")) for file in package.files)
    }


def _is_editable(environment: Environment, name: str) -> bool:
    """Whether it was installed from a folder. That is the user's own project, whose version moves."""
    return name in environment.wheels and "dir_info" in environment.wheels[name].direct_url


def _nvidia_wheels(installed: Collection[str]) -> set[str]:
    """Return the names, for every CUDA, of NVIDIA's wheels of the libraries in the `installed` packages."""
    stems = set()
    for name in installed:
        if (info := classify(name)) and info.is_nvidia:
            stems |= {wheel for each in info.components if (wheel := components()[each].wheel)}
            if name.startswith("nvidia-"):
                stems.add(re.sub(r"-cu\d+$", "", name))
    newest = numbers(releases()[-1])[0]
    suffixes = ["", *(f"-cu{major}" for major in range(11, newest + 2))]
    return {stem + suffix for stem in stems for suffix in suffixes}


def _libraries_from_conda(environment: Environment, record: Record) -> dict[str, str]:
    """Return the NVIDIA wheels that conda's packages stand in for, with conda's versions."""
    if not record.cuda:
        return {}
    major, conda, found = numbers(record.cuda)[0], environment.conda_packages, {}
    for component in components().values():
        versions = [conda[name].version for name in component.conda_packages(major) if name in conda]
        if versions and (wheel := component.wheel_name(major)):
            found[wheel] = versions[0]
    return found


def _renamed(environment: Environment) -> dict[str, str]:
    """Return the PyPI names that conda's packages go by, such as opencv-python for py-opencv."""
    table, conda = read_data("pypi-names.toml"), environment.conda_packages
    return {
        name: conda[package].version for package in sorted(table.keys() & conda) for name in table[package]
    }


def _required(environment: Environment, names: Collection[str]) -> set[str]:
    """Return those of `names` that an installed distribution requires, or an extra of it that is in use."""
    from conda_gpuenv.models.pip_requirements import requirements_in_effect  # slow to import

    distributions = environment.distributions.values()
    extras: dict[str, set[str]] = {}
    for text in (text for package in distributions for text in package.requires):
        if asked := re.match(r"[\w.-]+ *\[(.*?)\]", text):
            extras.setdefault(requirement_name(text), set()).update(map(str.strip, asked[1].split(",")))
    python, platform = environment.python_version, environment.platform
    required = set()
    for package in distributions:
        lines = [text for text in package.requires if requirement_name(text) in names]
        in_effect = requirements_in_effect(lines, python, platform, extras.get(package.name, ()))
        required |= {normalise(requirement.name) for requirement in in_effect}
    return required


def _placeholder(name: str, version: str) -> Iterator[tuple[str, str]]:
    """Yield the path and text of each file of a distribution that holds only its own metadata."""
    folder = f"{name.replace('-', '_')}-{version}.dist-info"
    summary = "A placeholder from conda-gpuenv. Another package in this environment has the files."
    files = {
        "INSTALLER": f"{PLACEHOLDER}\n",
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nSummary: {summary}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files["RECORD"] = "".join(f"{folder}/{file},,\n" for file in (*files, "RECORD"))
    return ((f"{folder}/{file}", text) for file, text in files.items())
