"""Which of an environment's built packages a new plan outdates."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.models.plan import PipPackage, Plan
from conda_gpuenv.models.versions import major, series
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.scan.reader import read_binary
from conda_gpuenv.sources.folders import fingerprint
from conda_gpuenv.storage import file_sha256

IN_THE_FOLDER = "gpuenv-built.json"  # in a .dist-info: the libraries that its build left in its folder


def identity_of(package: PipPackage) -> str:
    """What the record holds for a package. When it changes, the package is installed again."""
    if package.kind == "git":
        return package.url.partition("#")[0].rpartition("@")[2]
    if package.is_folder:  # hashed, since the record holds no absolute path
        content = fingerprint(Path(package.url), editable=package.kind == "editable")
        return hashlib.sha256(f"{package.kind} {package.url} {content}".encode()).hexdigest()
    return package.sha256


def lost_from_their_folders(plan: Plan, environment: Environment) -> Iterator[str]:
    """The editables whose libraries are gone, or have been built again for another environment."""
    for package in (p for p in plan.pip if p.kind == "editable" and p.name in environment.wheels):
        listing = environment.wheels[package.name].metadata / IN_THE_FOLDER
        for name, sha256 in json.loads(listing.read_bytes()).items() if listing.is_file() else ():
            library = Path(package.url, name)
            if not library.is_file() or file_sha256(library) != sha256:
                yield package.name


def built_against_older(plan: Plan, environment: Environment) -> Iterator[str]:
    """The compiled packages whose NumPy moves to another major, or that link a library that moves."""
    built = [
        environment.wheels[p.name] for p in plan.pip if p.kind != "wheel" and p.name in environment.wheels
    ]
    if not built:
        return
    planned = {p.name: p.version for p in plan.conda} | {p.name: p.version for p in plan.pip}
    numpy = environment.distributions.get("numpy")
    numpy_moves = numpy and "numpy" in planned and major(numpy.version) != major(planned["numpy"])
    moving = [
        p
        for name, p in environment.conda_packages.items()
        if series(planned.get(name, "0")) != series(p.version)
    ]
    libraries = {file.rpartition("/")[2] for package in moving for file in package.files}
    for package in built:
        for file in (name for name in package.files if name.endswith((".so", ".pyd"))):
            with suppress(OSError, Refusal):
                if numpy_moves or not libraries.isdisjoint(read_binary(package.root / file).needed):
                    yield package.name
