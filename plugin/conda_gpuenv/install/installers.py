"""uv and pip, told exactly what to install. Neither resolves a dependency."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from conda_gpuenv.indexes.network import Network, with_credentials
from conda_gpuenv.indexes.settings import IndexSettings
from conda_gpuenv.indexes.uv import TOOL_SECONDS, run_uv
from conda_gpuenv.install.undo.snapshot import long_path, put
from conda_gpuenv.logs import excerpt
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.processes import Finished, run
from conda_gpuenv.runtime.loader import pip_guard
from conda_gpuenv.split_wheels import installed_path, large_files

_NO_INDEX = IndexSettings(offline=True)
_SAVE_ENVIRON = "import json, os, sys; json.dump(dict(os.environ), open(sys.argv[1], 'w'))"


def _pip_variables(settings: IndexSettings) -> dict[str, str]:
    """Return pip's settings as variables. Its files are ignored: `user` there would install elsewhere."""
    settings = settings.with_urls(with_credentials)
    given = {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": settings.index_url,
        "PIP_EXTRA_INDEX_URL": " ".join(settings.extra_index_urls),
        "PIP_FIND_LINKS": " ".join(settings.find_links),
        "PIP_NO_INDEX": "1" if settings.offline or not settings.indexes else None,
        "PIP_TRUSTED_HOST": " ".join(settings.trusted_hosts),
        "PIP_CERT": settings.cert,
        "PIP_CLIENT_CERT": settings.client_cert,
        "PIP_PROXY": settings.proxy,
        "PIP_RETRIES": "0",  # before a retry, pip sleeps for as long as Retry-After says
        # As variables, since an older pip would refuse them as flags.
        "PIP_BREAK_SYSTEM_PACKAGES": "1",
        "PIP_ROOT_USER_ACTION": "ignore",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }
    return {name: value for name, value in given.items() if value}


def _require_success(done: Finished, failure: str) -> None:
    if done.returncode:
        raise Refusal.of(Code.INSTALL_FAILED, f"{failure}:\n{excerpt(done.output)}")


def _without_python_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """Drop Python's and pip's variables, which could make packages from elsewhere look installed."""
    kept = {name: value for name, value in environ.items() if not name.startswith(("PYTHON", "PIP_"))}
    return kept | {"PYTHONNOUSERSITE": "1"}


@dataclass
class Installer:
    prefix: Path
    network: Network
    tool: str = "uv"  # or "pip"
    copy: bool = False  # make no hard links into uv's cache

    @property
    def links(self) -> bool:
        """Whether installed files are hard links into the caches, where the disk allows."""
        return self.tool == "uv" and not self.copy and os.environ.get("UV_LINK_MODE") != "copy"

    def _run(self, arguments: Sequence[str], settings: IndexSettings = _NO_INDEX) -> Finished:
        environment = Environment(self.prefix)
        if environment.python is None:
            message = f"{self.prefix} has no Python to install pip packages with."
            raise Refusal.of(Code.INSTALL_FAILED, message, "Add python to the environment.")
        environ = _without_python_settings(os.environ)
        environ[pip_guard.SWITCH] = "off"  # the plan has decided
        python = str(environment.python)
        if self.tool == "uv":
            options = ["--python", python, "--break-system-packages"]
            if self.copy:
                environ["UV_LINK_MODE"] = "copy"
            return run_uv(["pip", *arguments, *options], settings, environ=environ)
        pip = [python, "-I", "-m", "pip"]
        if "pip" not in environment.distributions:
            pip = [sys.executable, "-m", "pip", "--python", python]
        environ |= _pip_variables(settings)
        return run([*pip, *arguments], seconds=TOOL_SECONDS, environ=environ)

    def _install(
        self, requirements: Iterable[str], options: Sequence[str], settings: IndexSettings
    ) -> Finished:
        # In a file: a command line is too short for them on Windows, and shows passwords to every user.
        with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
            listing = Path(folder, "requirements.txt")
            listing.write_text("\n".join(requirements), encoding="utf-8")
            quick = ["--no-sources"] if self.tool == "uv" else ["--no-compile", "--no-warn-script-location"]
            return self._run(["install", "--quiet", "-r", str(listing), *quick, *options], settings)

    def install(self, wheels: Sequence[Path], *, cached: bool = True) -> None:
        options = ["--no-deps", *([] if cached else ["--no-cache-dir"])]
        large = {name: file.path for wheel in wheels for name, file in large_files(wheel).items()}
        done = self._install([wheel.absolute().as_uri() for wheel in wheels], options, _NO_INDEX)
        _require_success(done, f"{self.tool} could not install the wheels")
        site_packages = Environment(self.prefix).site_packages
        for name, file in large.items():
            put(file, target := long_path(f"{site_packages}/{installed_path(name)}"), copy=not self.links)
            if not target.exists():
                message = f"Another command has just removed {name} from the cache."
                raise Refusal.of(Code.INSTALL_FAILED, message, "Run this one again.")

    def install_tools(self, lines: Sequence[str], target: Path, limits: Path, links: Path | None) -> Finished:
        """Put a build's requirements into `target`: from the folder `links`, else from the indexes."""
        options = ["--target", str(target), "--constraint", limits.as_uri()]
        if links and links.is_dir():
            done = self._install(lines, options, IndexSettings(find_links=(links.as_uri(),)))
            if not done.returncode:
                return done
        return self._install(lines, options, self.network.settings)

    def uninstall(self, names: Iterable[str]) -> None:
        """Remove those of them that are installed."""
        if present := sorted(Environment(self.prefix).distributions.keys() & names):
            unasked = ["--yes"] if self.tool == "pip" else []
            done = self._run(["uninstall", "--quiet", *unasked, *present])
            _require_success(done, f"{self.tool} could not remove {', '.join(present)}")

    @cached_property
    def activated(self) -> dict[str, str]:
        """The variables of a shell in which the environment is active."""
        with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
            saved = Path(folder, "environ.json")
            command = [sys.executable, "-m", "conda", "run", "--prefix", str(self.prefix)]
            done = run([*command, sys.executable, "-I", "-c", _SAVE_ENVIRON, saved], seconds=600)
            _require_success(done, f"{self.prefix} cannot be activated")
            return _without_python_settings(json.loads(saved.read_bytes()))
