"""A script that asks NVML for the driver and the cards, and prints the answer as one line of JSON.

It runs in a process of its own because a broken driver hangs or kills its caller.
Its arguments are the names and paths under which to look for the library.
"""

from __future__ import annotations

import ctypes
import json
import os
import sys
from contextlib import suppress


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def _ask() -> dict[str, object]:
    import pynvml

    try:
        pynvml.nvmlInit()
        driver, count = pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        return {"failure": str(error)}
    cards = []
    for index in range(count):
        name, capability = f"GPU {index}", None
        # One card that has fallen off the bus must not hide the others.
        with suppress(pynvml.NVMLError):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            with suppress(pynvml.NVMLError, UnicodeDecodeError):  # some WSL2 drivers garble names
                name = pynvml.nvmlDeviceGetName(handle)
            capability = "{}.{}".format(*pynvml.nvmlDeviceGetCudaComputeCapability(handle))
        cards.append((name, capability))
    return {"driver": driver, "cards": cards, "libcuda": _libcuda()}


def _libcuda() -> str:
    """The file that programs get for the CUDA driver. Loading it starts nothing."""
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            return next((line[line.index("/") :].strip() for line in maps if "/libcuda.so" in line), "")
    return ""


if __name__ == "__main__":
    # pynvml opens the bare name, which the loader answers with the file that is already loaded.
    answer = _ask() if any(map(_loads, sys.argv[1:])) else {}
    print("\n" + json.dumps(answer), flush=True)
    os._exit(0)  # the library's own clean-up can hang too
