"""Get metadata from source packages whose setup.py imports a framework, or needs old tools.

uv runs setup.py in isolation, where it would have to download gigabytes of framework, so frameworks are
barred there. When a build fails for that, an sdist's own record of its requirements is handed to uv. A
folder or a repository has no such record, and is run again with a stand-in for the framework.

uv also runs setup.py on conda's own Python, since the planned one is not installed yet. The record is used
too where a build fails for something that this Python has dropped and the planned one still has.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

import tomli_w
from packaging.utils import InvalidSdistFilename, parse_sdist_filename
from packaging.version import Version

from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.indexes.index import configured_files
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.indexes.stubs import Stub
from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.models.plan import PipPackage
from conda_gpuenv.sources.declared import read_source
from conda_gpuenv.sources.old_tools import WITH_PKG_RESOURCES, builds_on, older_tools
from conda_gpuenv.storage import cache_dir, write_atomically

# uv has no other way to tell which build failed.
_FAILED_SDIST = re.compile(r"Failed to (?:download and )?build `([\w.-]+)==([\w.+!]+)`")
_STAND_IN = Path(__file__).parent / "data" / "stand_in_framework.py"
_ANY_VERSION = Version("99.0.0")  # where no framework is planned yet


class MetadataBuilds:
    """What the failed builds of one planning run have taught, as options and variables for uv."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._recorded: dict[tuple[str, str], dict[str, object]] = {}
        self._failures: dict[tuple[str, str], str] = {}  # uv's output, where an older Python would do
        self._stand_ins: dict[str, str] = {}  # distribution → the version that it claims
        self._tool_limits: set[str] = set()

    def options(self, scratch: Path, python: str) -> list[str]:
        names = sorted(name for framework in frameworks().values() for name in framework.distributions)
        lines = [f"{name}<0" for name in names if name not in self._stand_ins]
        lines += [f"{n} @ {Stub(n, v).write(scratch).as_uri()}" for n, v in self._stand_ins.items()]
        lines += sorted(self._tool_limits)
        constraints, settings = scratch / "build-constraints.txt", scratch / "uv.toml"
        constraints.write_text("\n".join(lines), encoding="utf-8")
        recorded = [metadata for key, metadata in self._recorded.items() if self._applies(key, python)]
        settings.write_text(tomli_w.dumps({"dependency-metadata": recorded}), "utf-8")
        return ["--build-constraints", constraints.as_uri(), "--config-file", str(settings)]

    def _applies(self, release: tuple[str, str], python: str) -> bool:
        return release not in self._failures or builds_on(python, self._failures[release])

    def environ(self) -> dict[str, str]:
        if not self._stand_ins:
            return dict(os.environ)
        versions = {
            module: self._stand_ins[min(framework.distributions)]
            for framework in frameworks().values()
            for module in framework.modules
        }
        folder = cache_dir().absolute() / "stand-ins" / "-".join(versions.values())
        for module, version in versions.items():
            text = _STAND_IN.read_text(encoding="utf-8").replace("@VERSION@", version)
            write_atomically(folder / "modules" / f"{module}.py", text)
        # With a cache of its own: the user's uv must never meet metadata that was got this way.
        return {**os.environ, "PYTHONPATH": str(folder / "modules"), "UV_CACHE_DIR": str(folder / "uv")}

    def learn(self, output: str, offered: Sequence[Stub], python: str) -> bool:
        """Read uv's failure, and return whether another try may now get further."""
        failed, limits = _FAILED_SDIST.search(output), set(older_tools(output))
        if failed and self._record(failed[1], failed[2], is_old=bool(limits)):
            return True
        if failed and builds_on(python, output) and self._record(failed[1], failed[2], is_old=True):
            self._failures[failed[1], failed[2]] = output
            return True
        if failed:  # the limits hold for every build, and the older ones would break the other sdists'
            limits &= {WITH_PKG_RESOURCES}
        if limits - self._tool_limits:
            self._tool_limits |= limits
            return True
        signs = [f"No module named '{module}'" for f in frameworks().values() for module in f.modules]
        signs += [f" {name}<0" for f in frameworks().values() for name in f.distributions]
        if self._stand_ins or "build" not in output or not any(sign in output for sign in signs):
            return False
        for framework in frameworks().values():
            pins = [
                v
                for name in framework.distributions
                for v in re.findall(rf"\b{name}==(\d+(?:\.\d+)*)", output)
            ]
            versions = pins or [stub.version for stub in offered if stub.name in framework.distributions]
            version = max(map(Version, versions), default=_ANY_VERSION).base_version
            self._stand_ins |= dict.fromkeys(framework.distributions, version)
        return True

    def _record(self, name: str, version: str, *, is_old: bool) -> bool:
        """Any other sdist keeps its failure: it would fail again, and later, in the environment."""
        if (name, version) in self._recorded:
            return False
        for file in configured_files(self._network, name):
            if _sdist_version(file.filename) == Version(version):
                sdist = PipPackage(name, version, "sdist", file.filename, file.sha256, url=file.url)
                source = read_source(self._network, sdist)
                if source.requirements is None or not (is_old or source.needs_its_environment):
                    return False
                self._recorded[name, version] = {
                    "name": name,
                    "version": version,
                    "requires-dist": list(map(str, parse_requirements(source.requirements))),
                    "provides-extra": source.extras,
                    "requires-python": source.requires_python or ">=3",
                }
                return True
        return False


def _sdist_version(filename: str) -> Version | None:
    try:
        return parse_sdist_filename(filename)[1]
    except InvalidSdistFilename:
        return None
