"""Calling a source package's build backend (PEP 517), with its build requirements in their own folder."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.models.pip_requirements import parse_requirements
from conda_gpuenv.processes import Finished, TimedOut, run
from conda_gpuenv.sources.declared import SourceInfo
from conda_gpuenv.sources.old_tools import other_tools

_DATA = Path(__file__).with_name("data")
_SMI = '#!/bin/sh\ncase "$*" in *compute_cap*) printf "%s\\n" {cards} ;; *) echo "GPU 0: NVIDIA" ;; esac\n'

# Installs requirements, within the limits in a constraints file, into a folder.
InstallTools = Callable[[Sequence[str], Path, Path], Finished]


class BuildFailed(Exception):
    def __init__(self, output: str, *, lacks_tools: bool = False) -> None:
        self.output, self.lacks_tools = output, lacks_tools


def framework_names() -> list[str]:
    return sorted(name for framework in frameworks().values() for name in framework.distributions)


@dataclass
class Backend:
    folder: Path
    info: SourceInfo
    python: Path
    variables: Mapping[str, str]
    scratch: Path
    install: InstallTools
    seconds: float
    cards: Sequence[str] = ()  # the capabilities that the build is to see
    installed: Mapping[str, str] | None = None  # the versions that it may use; None isolates it
    settings: dict[str, Any] = field(default_factory=dict)  # more for data/sitecustomize.py
    tools: list[str] = field(default_factory=list)  # all that it has asked for
    _provided: Collection[str] | None = None

    def add_program(self, name: str, script: str) -> None:
        (program := self.scratch / "site" / "bin" / name).parent.mkdir(parents=True, exist_ok=True)
        program.write_text(script)
        program.chmod(0o755)

    def build(self, hook: str, kinds: Iterable[str] = ("wheel",)) -> Path:
        """Return what `hook` has made. Tries again for as long as a failure calls for other tools."""
        self.tools += self.info.build_requirements
        while True:
            try:
                for kind in kinds:
                    self.tools += self._call(f"get_requires_for_build_{kind}") or ()
                (made := self.scratch / "made").mkdir(exist_ok=True)
                return made / str(self._call(hook, str(made)))
            except BuildFailed as failure:
                more = other_tools(failure.output, supply=self.installed is not None or bool(self.settings))
                if failure.lacks_tools or set(more) <= set(self.tools):
                    raise
                self.tools += more

    def _provide(self, target: Path) -> None:
        """Frameworks are left out: a build meets the planned one or a stand-in, and downloads none."""
        have, barred = self.installed or {}, framework_names()
        wanted = [each for each in parse_requirements(self.tools) if each.name not in barred]
        lacking = {
            r.name for r in wanted if r.name not in have or not r.specifier.contains(have[r.name], True)
        }
        lines = sorted({str(each) for each in wanted if each.name in lacking})
        if lines == self._provided:
            return
        shutil.rmtree(target, ignore_errors=True)
        (limits := self.scratch / "barred.txt").write_text("".join(f"{name}<0\n" for name in barred))
        done = self.install(lines, target, limits) if lines else None
        if done and done.returncode and self.installed is None:  # else the environment's may do
            raise BuildFailed(done.output, lacks_tools=True)
        self._provided = lines

    def _call(self, hook: str, *arguments: str) -> Any:
        site, tools, answer = self.scratch / "site", self.scratch / "tools", self.scratch / "answer.json"
        self._provide(tools)
        shutil.copytree(_DATA, site, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
        if self.cards:
            self.add_program("nvidia-smi", _SMI.format(cards=" ".join(self.cards)))
        settings = {"tools": str(tools), "isolated": self.installed is None, "cards": list(self.cards)}
        (site / "settings.json").write_text(json.dumps(settings | self.settings))
        path = [site / "bin", tools / "bin", self.variables.get("PATH", "")]
        variables = {
            **self.variables,
            "PYTHONPATH": f"{site}{os.pathsep}{tools}",
            "PYTHONDONTWRITEBYTECODE": "1",
            "PATH": os.pathsep.join(map(str, path)),
            "GIT_OPTIONAL_LOCKS": "0",  # a copy's .git is the user's own
        }
        request = [self.info.backend, self.info.backend_path, hook, arguments, str(answer)]
        command = [str(self.python), str(site / "gpuenv_hook.py"), json.dumps(request)]
        try:
            done = run(command, seconds=self.seconds, environ=variables, cwd=self.folder, merged=True)
        except TimedOut as error:
            raise BuildFailed(f"{error.output}\n{error}") from None
        if done.returncode or not answer.exists():
            raise BuildFailed(done.output)
        value = json.loads(answer.read_bytes())
        answer.unlink()
        return value
