"""The activate.d and deactivate.d scripts of each shell.

They name no prefix, so they stay true in a clone. What they change is recorded in the shell's environment:
_GPUENV_ADDED (the folders put on the path), _GPUENV_EMPTY (the path was set but empty), _GPUENV_NAMES (the
variables set) and _GPUENV_<name>_WAS. Any release's scripts may undo another's, so those names must stay.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

# Last to be activated and first to be deactivated, so that packages' own scripts see their own values.
SCRIPT_NAME = "zz-conda-gpuenv"
_PARTS = Path(__file__).parent / "shells"
_NOTICE = "Written by conda-gpuenv, and written again whenever the environment changes."


class InPrefix(str):
    """A path from the prefix, starting with a separator; empty for the prefix itself."""


@dataclass(frozen=True)
class SearchPath:
    """Folders that go before those that a variable already holds."""

    folders: Sequence[str]  # each an InPrefix, or literal text
    separator: str


def _joined(folders: Sequence[str], separator: str) -> list[str]:
    return [part for folder in folders for part in (separator, folder)][1:]


def _quote_fish(text: str) -> str:
    return "'" + re.sub(r"['\\]", r"\\\g<0>", text) + "'"


def _quote_csh(text: str) -> str:
    return "'" + re.sub(r"['\\!]", r"'\\\g<0>'", text).replace("\n", "\\\n") + "'"


def _quote_powershell(text: str) -> str:
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"


def _quote_cmd(text: str) -> str:
    """For use between quotes, which each quote in `text` leaves or enters. cmd has no line breaks."""
    runs = re.sub(r"\r?\n", " ", text).replace("%", "%%").split('"')
    runs[1::2] = [re.sub(r"[&|<>^]", r"^\g<0>", run) for run in runs[1::2]]
    return '"'.join(runs)


@dataclass(frozen=True)
class _Shell:
    quote: Callable[[str], str]
    prefix: str  # the active prefix, as a piece of a value
    assign: str
    save: str  # copies a variable that is set to {was}
    extend: str  # appends {was}, unless it is empty: an empty entry would mean the current folder
    choose: str = ""  # sets {name} to the folder in the prefix that the script {file} prints
    join: str = ""  # between the pieces of a value
    comment: str = "#"
    encoding: str = "utf-8"

    def set(self, name: str, *parts: str) -> str:
        pieces = []
        for part in parts:
            pieces += [self.prefix, self.quote(part)] if isinstance(part, InPrefix) else [self.quote(part)]
        return self.assign.format(name=name, value=self.join.join(pieces))


_SHELLS = {
    "sh": _Shell(
        shlex.quote,
        prefix='"$CONDA_PREFIX"',
        assign="export {name}={value}",
        save='[ -z "${{{name}+set}}" ] || export {was}="${name}"',
        extend='[ -z "${{{was}-}}" ] || export {name}="${name}{separator}${was}"',
        choose='export {name}="$CONDA_PREFIX/$(/bin/sh "$CONDA_PREFIX/{file}")"',
    ),
    "fish": _Shell(
        _quote_fish,
        prefix='"$CONDA_PREFIX"',
        assign="set -gx {name} {value}",
        save='set -q {name}; and set -gx {was} "${name}"',
        extend='test -z "${was}"; or set -gx {name} "${name}{separator}${was}"',
        choose='set -gx {name} "$CONDA_PREFIX/"(/bin/sh "$CONDA_PREFIX/{file}")',
    ),
    "csh": _Shell(
        _quote_csh,
        prefix="$CONDA_PREFIX:q",
        assign="setenv {name} {value}",
        # A one-line `if` would expand the variable before it tests for it.
        save="if ($?{name}) then\n  setenv {was} ${name}:q\nendif",
        extend='if ($?{was}) then\n  if (x${was}:q != x) setenv {name} ${name}:q"{separator}"${was}:q\nendif',
        choose='setenv {name} $CONDA_PREFIX:q/"`/bin/sh "\\$"CONDA_PREFIX:q/{file}`"',
    ),
    "ps1": _Shell(
        _quote_powershell,
        prefix="$Env:CONDA_PREFIX",
        assign="$Env:{name} = {value}",
        save="if ($null -ne $Env:{name}) {{ $Env:{was} = $Env:{name} }}",
        extend="if ($Env:{was}) {{ $Env:{name} += '{separator}' + $Env:{was} }}",
        choose='$Env:{name} = "$Env:CONDA_PREFIX/" + (& /bin/sh "$Env:CONDA_PREFIX/{file}")',
        join=" + ",
        encoding="utf-8-sig",  # without the mark, Windows PowerShell reads the local code page
    ),
    "bat": _Shell(
        _quote_cmd,
        prefix="%CONDA_PREFIX%",
        assign='set "{name}={value}"',
        save="call :copy {name} {was}",
        extend='if defined {was} set "{name}=%{name}%{separator}%{was}%"',
        comment="@rem",
    ),
}


def _part(name: str) -> str:
    return (_PARTS / name).read_text(encoding="utf-8").rstrip()


def _set_variables(shell: _Shell, variables: Mapping[str, str | SearchPath]) -> list[str]:
    lines = [shell.set("_GPUENV_NAMES", " ".join(variables))] if variables else []
    for name, value in variables.items():
        was = f"_GPUENV_{name}_WAS"
        lines.append(shell.save.format(name=name, was=was))
        if isinstance(value, SearchPath):
            lines.append(shell.set(name, *_joined(value.folders, value.separator)))
            lines.append(shell.extend.format(name=name, was=was, separator=value.separator))
        else:
            lines.append(shell.set(name, value))
    return lines


def _in_utf8(lines: list[str]) -> list[str]:
    """cmd reads a script in the console's code page. Changing it is the one process that we ever start."""
    if all(map(str.isascii, lines)):
        return lines
    chcp = r"%SystemRoot%\System32\chcp.com"
    remember = f'for /f "tokens=2 delims=:." %%P in (\'{chcp}\') do set "_gpuenv_page=%%P"'
    restore = [f"{chcp} %_gpuenv_page% <nul >nul", 'set "_gpuenv_page="']
    return [remember, f"{chcp} 65001 <nul >nul", *lines, *restore]


def _text(suffix: str, lines: list[str]) -> bytes:
    shell = _SHELLS[suffix]
    text = "\n".join([f"{shell.comment} {_NOTICE}", _part(f"undo.{suffix}"), *lines]) + "\n"
    if suffix == "bat":
        text = f"{text}exit /b 0\n".replace("\n", "\r\n")
    return text.encode(shell.encoding)


def scripts(
    folders: Sequence[InPrefix],
    variables: Mapping[str, str | SearchPath],
    *,
    windows: bool,
    chooser: str = "",
) -> dict[str, bytes]:
    """The scripts that put `folders` on the library path and set `variables`, by path from the prefix.

    A `chooser` is a script that prints the folder to take in their place.
    """
    files = {}
    for suffix in ("bat", "ps1", "sh") if windows else ("sh", "fish", "csh", "ps1"):
        shell = _SHELLS[suffix]
        lines = _set_variables(shell, variables)
        lines = _in_utf8(lines) if suffix == "bat" else lines
        # Git Bash keeps PATH in a form of its own; there the loader finds the DLLs.
        if chooser:
            lines += [shell.choose.format(name="_GPUENV_ADDED", file=chooser), _part(f"add.{suffix}")]
        elif folders and not (windows and suffix == "sh"):
            lines += [shell.set("_GPUENV_ADDED", *_joined(folders, ";")), _part(f"add.{suffix}")]
        files[f"etc/conda/activate.d/{SCRIPT_NAME}.{suffix}"] = _text(suffix, lines)
        files[f"etc/conda/deactivate.d/{SCRIPT_NAME}.{suffix}"] = _text(suffix, [])
    return files
