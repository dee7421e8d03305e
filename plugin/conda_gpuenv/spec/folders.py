"""The folder to which a project's file belongs, and the name that it gives the environment."""

from __future__ import annotations

import os
import re
from pathlib import Path

_SUBFOLDER = "requirements"


def project_folder(file: Path) -> Path:
    folder = Path(os.path.abspath(file)).parent
    return folder.parent if folder.name == _SUBFOLDER else folder


def environment_name(given: str, folder: Path) -> str:
    """A name that conda accepts for a new environment: `given`, or else the folder's."""
    if given not in ("", "base", "root") and not re.search(r"[/\\ :#]", given):
        return given
    names = (re.split(r"[/\\]", given)[-1], folder.name)
    usable = (re.sub(r"[^\w.+-]+", "-", name).strip("-.") for name in names)
    return next((name for name in usable if name not in ("", "base", "root")), "gpu")
