"""Giving a wheel the environment's own libraries, programs and compiler, where it expects the system's."""

import os
import shutil
from collections.abc import Callable
from typing import Any

from .linux import load_files
from .variables import set_for_process, set_for_python


def supply(prefix: str, needs: "dict[str, Any]", tell: "Callable[[str], None]") -> None:
    programs = os.path.join(prefix, "bin")
    if needs.get("links"):
        load_files(prefix, {}, needs["links"], tell)
    if not all(map(shutil.which, needs["programs"])):
        # Last, so that it hides none of the system's programs.
        set_for_process("PATH", os.environ.get("PATH", os.defpath) + ":" + programs)
    for name, folders in needs.get("search-paths", {}).items():
        entries = [os.path.join(prefix, folder) for folder in folders] + os.environ.get(name, "").split(":")
        set_for_process(name, ":".join(dict.fromkeys(filter(None, entries))))
    # Any C compiler will do for Triton, but nvcc rejects a GCC that is too new.
    if "compiler" in needs and ("search-paths" in needs or not any(map(shutil.which, ("gcc", "clang")))):
        compiler = os.path.join(programs, needs["compiler"])
        for name, path in (("CC", compiler), ("CXX", compiler[: -len("cc")] + "++")):
            if name not in os.environ and os.path.exists(path):
                set_for_python(name, path)
