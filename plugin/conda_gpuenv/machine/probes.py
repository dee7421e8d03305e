"""The two ways to ask the driver: NVML and nvidia-smi, each in a child process with a time limit."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from conda_gpuenv.machine.driver import driver_folder
from conda_gpuenv.processes import TimedOut, run

TIME_LIMIT_VARIABLE = "CONDA_GPUENV_DETECT_TIMEOUT"
WSL_FOLDER = Path("/usr/lib/wsl/lib")

_NVML = "nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1"
_DEFAULT_SECONDS = 10
_OUTPUT_LIMIT = 1 << 20
_SMI_ROW = re.compile(r"^(\d{3,}(?:\.\d+)*), *([^,\r\n]+)(?:, *(?:(\d+\.\d)|.*?))?\s*$", re.M)


@dataclass(frozen=True)
class DriverAnswer:
    driver: str
    cards: Sequence[tuple[str, str | None]]  # name and compute capability, where the driver gives one
    libcuda: str = ""  # its real path, where that is known


class ProbeFailed(Exception):
    """The tool is installed and gave no answer. The message is written to follow the tool's name."""


def ask_nvml() -> DriverAnswer | None:
    """Ask NVML. Return None if it is not installed, and raise ProbeFailed if it gives no answer."""
    places = [_NVML, *(str(folder / _NVML) for folder in _driver_folders())]
    if folder := driver_folder(_NVML):  # by path, so that a stub ahead of it loses
        places.insert(0, str(folder / _NVML))
    status, output = _run([sys.executable, str(Path(__file__).with_name("nvml_child.py")), *places])
    # The library may print too, so the answer is the last line.
    answers = re.findall(r"^\{.*\}(?=\s*\Z)", output, re.M)
    if status or not answers:
        raise ProbeFailed(f"crashed with status {status}")
    answer = json.loads(answers[0])
    if "failure" in answer:
        raise ProbeFailed(f'says "{answer["failure"]}"')
    if answer and not re.fullmatch(r"\d+(\.\d+)*", answer["driver"]):
        raise ProbeFailed(f"gives {answer['driver']!r} as the driver's version")
    return DriverAnswer(**answer) if answer else None


def ask_smi() -> DriverAnswer | None:
    """Ask nvidia-smi. Return None if it is not installed, and raise ProbeFailed if it gives no answer."""
    search = os.pathsep.join([*os.get_exec_path(), *map(str, _driver_folders())])
    program = shutil.which("nvidia-smi", path=search)
    if program is None:
        return None
    # Before driver 510 it refuses the whole query over compute_cap.
    for fields in ("driver_version,name,compute_cap", "driver_version,name"):
        status, output = _run([program, f"--query-gpu={fields}", "--format=csv,noheader"])
        if rows := _SMI_ROW.findall(output):
            cards = [(name.strip(), capability or None) for _, name, capability in rows]
            return DriverAnswer(rows[0][0], cards)
    said = output.strip().partition("\n")[0].strip()[:200]
    raise ProbeFailed(f'says "{said}"' if said else f"ended with status {status} and no answer")


def _driver_folders() -> list[Path]:
    """Return folders with driver files that the system's own search can miss."""
    if sys.platform == "win32":
        return [Path(os.environ.get("PROGRAMFILES", "C:/Program Files"), "NVIDIA Corporation", "NVSMI")]
    folder = driver_folder(_NVML)
    return [WSL_FOLDER, folder.parent / "bin"] if folder else [WSL_FOLDER]


def _time_limit() -> float:
    text = os.environ.get(TIME_LIMIT_VARIABLE, "")
    return float(text) if re.fullmatch(r"\d{1,5}(\.\d+)?", text) else _DEFAULT_SECONDS


def _run(command: list[str]) -> tuple[int, str]:
    try:
        done = run(command, seconds=_time_limit(), merged=True)
    except OSError as error:
        raise ProbeFailed(f"could not be started ({error.strerror})") from error
    except TimedOut:
        raise ProbeFailed(f"did not answer within {_time_limit():g} s") from None
    return done.returncode, done.stdout[:_OUTPUT_LIMIT]
