"""The variables that a program gets once the environment is activated from the caller's shell.

Scripts and profiles are read, never run: only their plain assignments count.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from conda_gpuenv.machine.driver import driver_folder
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.prefix.record import Record
from conda_gpuenv.runtime.loader.layout import LINK_FOLDER
from conda_gpuenv.runtime.loader.trigger import SWITCH
from conda_gpuenv.runtime.scripts import SCRIPT_NAME
from conda_gpuenv.runtime.secrets import literal
from conda_gpuenv.runtime.variables import settable
from conda_gpuenv.text import decode
from conda_gpuenv.wording import command

_ASSIGNMENT = re.compile(
    r"""(?:^|;|&&|\|\||\bthen\b)\s*(?:(?:export\s+|@?set\s+"?|\$env:|\$)?(?P<name>\w+)\s*=\s*(?P<value>.*)"""
    r"""|(?:setenv|set(?:\s+-\w+)+)\s+(?P<list_name>\w+)\s+(?P<words>[^;#]*))""",
    re.I,
)
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\$\{[^}]*\}|\$\([^)]*\)|[^\s;])*""")
_REFERENCE = re.compile(r"\$env:(\w+)|\$(\w+)|%(\w+)%|\$\{(\w+)(?::?([+-])((?:[^{}]|\{\w+\})*))?\}", re.I)
# TensorFlow's guide had its readers paste this into activate.d.
_WHEEL_FOLDER = re.compile(
    r"""\$\(dirname "?\$\(python3? -c ["']import nvidia\.(\w+);.*?__file__\)["']\)"?\)"""
)
_PROFILES = (
    *(".profile", ".bash_profile", ".bash_login", ".bashrc", ".zshenv", ".zprofile", ".zshrc"),
    *(".cshrc", ".tcshrc", ".login", ".xonshrc", ".config/fish/config.fish", ".config/fish/conf.d/*.fish"),
)
_SYSTEM_PROFILES = ("environment", "profile", "profile.d/*", "bash.bashrc", "bashrc")
_WINDOWS_FOLDERS = ("", "Library/mingw-w64/bin", "Library/usr/bin", "Library/bin", "Scripts", "bin")


@dataclass(frozen=True)
class PathAssignment:
    """A line that puts folders on the library path."""

    file: Path
    line: int
    folders: tuple[Path, ...]

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else str(self.file)


class Shell:
    def __init__(self, environment: Environment, record: Record | None, *, inherit: bool) -> None:
        """Without `inherit`, the caller's library path and profiles are left out."""
        self._environment = environment
        self._separator = ";" if environment.is_windows else ":"
        self.variable = "PATH" if environment.is_windows else "LD_LIBRARY_PATH"
        self.variables = dict(os.environ)
        inherit = inherit and environment.is_windows == (os.name == "nt")
        self._inherited = self._callers_path() if inherit else []
        self.profiles = (
            [s for file in _profiles() for s in self._apply(file, dict(os.environ))] if inherit else []
        )
        if not inherit:
            for name in ("LD_PRELOAD", "PYTHONHOME", "CUDA_FORCE_PTX_JIT", SWITCH):
                self.variables.pop(name, None)
        self._set_path(self._inherited)
        self.scripts = self._activate(record)

    @property
    def folders(self) -> list[Path]:
        return self._split(self.variables.get(self.variable, ""))

    @property
    def dropped_driver(self) -> Path | None:
        """The driver's folder, if only the caller's library path leads to it and that path was left out."""
        folder = driver_folder()
        return None if folder in self._inherited else folder

    def isolate_python(self) -> None:
        """Make Python import from the environment alone."""
        self.variables |= {"PYTHONNOUSERSITE": "1", "PYTHONPATH": ""}

    def _assignment_of(self, folder: Path) -> PathAssignment | None:
        """Return the line that puts `folder` on the path, if one is found."""
        return next((s for s in (*self.scripts, *self.profiles) if folder in s.folders), None)

    def source_of(self, folder: Path) -> str:
        """Say in a sentence what puts `folder` on the path. Empty if it is not on it."""
        if assignment := self._assignment_of(folder):
            return f"{assignment} puts {folder} on {self.variable}."
        return f"{folder} is on {self.variable}." if folder in self.folders else ""

    def cure_for(self, folder: Path) -> str:
        """Say how to take `folder` off the path."""
        assignment = self._assignment_of(folder)
        if assignment and assignment.line:
            return f"Take it out of line {assignment.line} of {assignment.file}, then open a new shell."
        if assignment:
            unset = command(
                "conda", "env", "config", "vars", "unset", self.variable, "-p", self._environment.prefix
            )
            return f"Run {unset}."
        if self._environment.is_windows:
            return "Take it off PATH under `Edit environment variables` in the Start menu."
        others = ":".join(str(other) for other in self._inherited if other != folder)
        words = ("export", f"{self.variable}={others}") if others else ("unset", self.variable)
        return f"Run {command(*words)}."

    def is_undone(self, script: Path) -> bool:
        """Whether deactivation takes back what an activation script does to the path."""
        if script.parent.name != "activate.d":  # conda unsets its own variables
            return script.name == "state" or self._resets(script)
        return any(map(self._resets, script.parent.with_name("deactivate.d").glob(f"*{script.suffix}")))

    def _resets(self, script: Path) -> bool:
        text = _text(script)
        if script.name == "activate":  # a virtualenv's, which defines the function
            text = "".join(re.findall(r"^deactivate *\(\) *\{.*?^\}", text, re.M | re.S))
        restoring = rf"^[^#\n]*(?:\bunset\b.*\b{self.variable}\b|\b{self.variable} *=)"
        return script.stem != SCRIPT_NAME and bool(re.search(restoring, text, re.M | re.I))

    def _callers_path(self) -> list[Path]:
        """Return the caller's library path as it is after deactivating the active environment."""
        leaving = self._split(os.environ.get("_GPUENV_ADDED", ""))
        if name := os.environ.get("CONDA_PREFIX"):
            active = Path(name)
            undone = filter(self.is_undone, self._scripts(active))
            variables = dict(os.environ)
            leaving += [f for script in undone for s in self._apply(script, variables) for f in s.folders]
            leaving += self._split(Environment(active).config_vars.get(self.variable, ""))
            leaving += [active / folder for folder in _WINDOWS_FOLDERS if self._environment.is_windows]
        return [f for f in self._split(os.environ.get(self.variable, "")) if f not in leaving]

    def _activate(self, record: Record | None) -> list[PathAssignment]:
        environment, prefix = self._environment, self._environment.prefix
        self.variables["CONDA_PREFIX" if environment.is_conda else "VIRTUAL_ENV"] = str(prefix)
        if environment.is_windows:
            self._set_path([*(prefix / folder for folder in _WINDOWS_FOLDERS), *self.folders])
        else:
            self.variables["PATH"] = f"{prefix / 'bin'}:{os.environ.get('PATH', os.defpath)}"
        configured = environment.config_vars
        self.variables |= configured
        assignments = []
        if self.variable in configured:
            assignments.append(PathAssignment(prefix / "conda-meta" / "state", 0, tuple(self.folders)))
        assignments += [s for script in self._scripts(prefix) for s in self._apply(script, self.variables)]
        if (prefix / "etc/conda/activate.d" / f"{SCRIPT_NAME}.sh").is_file():
            if record:
                self.variables |= literal(settable(record.variables))
            if (prefix / LINK_FOLDER).is_dir():
                self._set_path([prefix / LINK_FOLDER, *self.folders])
        return assignments

    def _scripts(self, prefix: Path) -> list[Path]:
        suffix, own = (
            (".bat", "Scripts/activate.bat") if self._environment.is_windows else (".sh", "bin/activate")
        )
        if not (prefix / "conda-meta").is_dir():
            return [prefix / own]
        return sorted(s for s in prefix.glob(f"etc/conda/activate.d/*{suffix}") if s.stem != SCRIPT_NAME)

    def _apply(self, file: Path, variables: dict[str, str]) -> list[PathAssignment]:
        """Apply a file's assignments to `variables`. Return those that add to the library path."""
        assignments = []
        for number, name, value in self._parse(file):
            if name.upper() == self.variable:
                name = self.variable
                added = self._split(_expand(value, {**variables, name: ""}), blanks=False)
                if added:
                    assignments.append(PathAssignment(file, number, tuple(added)))
            variables[name] = _expand(value, variables)
        return assignments

    def _parse(self, file: Path) -> Iterator[tuple[int, str, str]]:
        wheels = Path(self._environment.site_packages or "", "nvidia")
        for number, line in enumerate(_text(file).splitlines(), 1):
            line = _WHEEL_FOLDER.sub(lambda match: f'"{wheels / match[1]}"', line)
            if line.lstrip().startswith("#") or not (match := _ASSIGNMENT.search(line)):
                continue
            if match["list_name"]:
                name, value = match["list_name"], ":".join(filter(None, _WORD.findall(match["words"])))
            else:
                name, value = match["name"], match["value"].strip()
                value = value if file.suffix == ".bat" else _WORD.findall(value)[0]
            value = re.sub(r"(^|:)~(?=/)", r"\1$HOME", re.sub("[\"']", "", value))
            yield number, name, value

    def _split(self, value: str, *, blanks: bool = True) -> list[Path]:
        """Split a path list. An empty entry is the current folder; one that a command computes is dropped."""
        entries = value.split(self._separator) if value else []
        return [Path(entry) for entry in entries if (entry or blanks) and not re.search(r"`|\$\(", entry)]

    def _set_path(self, folders: Iterable[Path]) -> None:
        self.variables[self.variable] = self._separator.join(map(str, folders))


def _expand(value: str, variables: Mapping[str, str]) -> str:
    def replacement(match: re.Match[str]) -> str:
        current = variables.get(match[1] or match[2] or match[3] or match[4], "")
        if match[5] is None or (match[5] == "-" and current):
            return current
        return _expand(match[6], variables) if match[5] == "-" or current else ""

    return _REFERENCE.sub(replacement, value)


def _profiles() -> list[Path]:
    home = Path(os.path.expanduser("~"))
    system = (file for pattern in _SYSTEM_PROFILES for file in sorted(Path("/etc").glob(pattern)))
    return [*(file for pattern in _PROFILES for file in sorted(home.glob(pattern))), *system]


def _text(file: Path) -> str:
    with suppress(OSError):
        return decode(file.read_bytes()).replace("\0", "")  # no variable can hold that
    return ""
