"""Installing hand-made plans in this process, from a sandbox's channel and index."""

import hashlib
import json
import os
import platform
from dataclasses import replace
from pathlib import Path

import pytest

from conda_gpuenv.indexes.network import Network
from conda_gpuenv.indexes.settings import read_pip_settings
from conda_gpuenv.install import apply
from conda_gpuenv.install.changes import changes
from conda_gpuenv.install.fetch.files import fetch
from conda_gpuenv.install.prefixes import require_updatable
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.models.machine import Machine
from conda_gpuenv.models.plan import CondaPackage, PipPackage, Plan
from support.packages import SITE_PACKAGES


def contents(folder):
    """Everything under `folder`, to compare two states of it. None if it does not exist."""
    if not folder.exists():
        return None
    paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)): _content(path) for path in paths}


def _content(path):
    return os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()


def refusal(call, *arguments, **options):
    """The main finding of a call that must refuse."""
    with pytest.raises(Refusal) as caught:
        call(*arguments, **options)
    return caught.value.findings[0]


def as_locked(plan):
    conda = tuple(replace(package, url="") for package in plan.conda)
    return replace(plan, conda=conda, pip=tuple(replace(package, url="") for package in plan.pip))


def served(plan, folder, server):
    """The plan with its files under `folder` coming from `server`."""

    def move(package):
        return replace(package, url=package.url.replace(folder.as_uri(), server.url))

    conda = [replace(move(p), channel=p.channel.replace(folder.as_uri(), server.url)) for p in plan.conda]
    return replace(plan, conda=tuple(conda), pip=tuple(map(move, plan.pip)))


class InstallHarness:
    def __init__(self, sandbox):
        self.sandbox, self.folder = sandbox, sandbox.folder
        self.prefix = sandbox.folder / "my env"
        self.site = self.prefix / SITE_PACKAGES
        sandbox.channel.add_python()
        self.python = self._listed(next(sandbox.channel.folder.glob("linux-64/python-*")))

    def _listed(self, archive):
        row = json.loads(archive.with_name("repodata.json").read_text())["packages"][archive.name]
        fields = {key: row[key] for key in ("name", "version", "build", "subdir", "sha256", "md5", "size")}
        return CondaPackage(
            **fields,
            build_number=0,
            channel=self.sandbox.channel.url,
            filename=archive.name,
            depends=tuple(row["depends"]),
            noarch=row.get("noarch", ""),
            url=archive.as_uri(),
        )

    def conda(self, name, version="1", files=None, **options):
        files = {f"share/{name}.txt": f"{name} {version}"} if files is None else files
        return self._listed(self.sandbox.channel.add(name, version, files, **options))

    def wheel(self, name, version="1", files=None, **options):
        files = {f"{name}/__init__.py": f"VERSION = {version!r}"} if files is None else files
        return self.file(self.sandbox.index.add(name, version, files, **options), name, version)

    def file(self, path, name, version="1", kind="wheel"):
        data = Path(path).read_bytes()
        sha256 = hashlib.sha256(data).hexdigest()
        return PipPackage(name, version, kind, path.name, sha256, len(data), path.as_uri())

    def plan(self, *packages, **fields):
        conda = (self.python, *(p for p in packages if isinstance(p, CondaPackage)))
        conda = tuple({package.name: package for package in conda}.values())
        fields.setdefault("requested", tuple(package.name for package in conda))
        pip = tuple(p for p in packages if isinstance(p, PipPackage))
        return Plan(Machine("linux-64"), platform.python_version(), "12.9", None, {}, conda, pip, **fields)

    def network(self, **settings):
        return Network(replace(read_pip_settings(), **{"retries": 1, **settings}))

    def fetch(self, plan, network=None, **options):
        return fetch(plan, network or self.network(), Progress(), **options)

    def create(self, plan, network=None, progress=None, **options):
        network, progress = network or self.network(), progress or Progress()
        return apply.create(self.fetch(plan, network), self.prefix, network, progress, **options)

    def update(self, plan, progress=None, **options):
        require_updatable(self.prefix)
        nothing, todo = self.fetch(plan, only=()), changes(plan, self.prefix)
        return apply.update(
            nothing, self.prefix, self.network(), progress or Progress(), todo=todo, **options
        )

    def output(self, code):
        return self.sandbox.run(self.prefix / "bin/python", "-B", "-c", code, check=True).stdout.strip()
