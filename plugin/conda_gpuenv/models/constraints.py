"""What is asked of a package, and by whom."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum
from typing import Literal

Manager = Literal["conda", "pip"]


class Origin(Enum):
    USER = "user"  # a spec, a flag or a pin
    PROJECT = "project"  # a project's own file
    CATALOG = "catalog"
    FRAMEWORK = "framework"  # the chosen build of a framework
    CUDA = "cuda"  # the chosen source of NVIDIA's libraries
    CONDA = "conda"  # conda's solution, on which the wheels are resolved
    WHEELS = "wheels"  # their bounds on conda's packages
    SCAN = "scan"
    BUILD = "build"
    IMPORT = "import"


@dataclass(frozen=True)
class Constraint:
    manager: Manager
    line: str  # a match spec or a pip requirement
    origin: Origin
    asker: str  # as a message names it

    @property
    def name(self) -> str:
        return comparable(re.split(r"[\s=<>!~\[;@]", self.line.rpartition("::")[2], maxsplit=1)[0])


def comparable(name: str) -> str:
    """A package's name in the one spelling that conflicts and constraints use."""
    return re.sub(r"[-_.]+", "-", name).lower()
