"""The machine that an environment must run on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

GPU_PLATFORMS = ("linux-64", "linux-aarch64", "win-64")
MAC_PLATFORMS = ("osx-64", "osx-arm64")
PLATFORMS = (*GPU_PLATFORMS, *MAC_PLATFORMS)


def processor(platform: str) -> str:
    """What Python's `platform.machine()` gives on a conda platform."""
    system, _, name = platform.partition("-")
    if name == "64":
        return "AMD64" if system == "win" else "x86_64"
    return name


class Capability(NamedTuple):
    """A CUDA compute capability."""

    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"

    @classmethod
    def parse(cls, text: str) -> Capability:
        """Read "8.6", or "86" as compilers write it."""
        major, minor = text.split(".") if "." in text else (text[:-1], text[-1])
        return cls(int(major), int(minor))


@dataclass(frozen=True)
class Gpu:
    capability: Capability
    name: str | None = None

    def __str__(self) -> str:
        described = f"compute capability {self.capability}"
        return f"{self.name} ({described})" if self.name else described


@dataclass(frozen=True)
class Machine:
    """A detected or described machine. What is None is unknown, and no rule judges it."""

    platform: str
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    glibc: str | None = None
    name: str = "local"
    compat: str | None = None  # the later driver whose libcuda its programs load, by forward compatibility

    @property
    def cuda_driver(self) -> str | None:
        """The driver version that decides which CUDA runs."""
        return self.compat or self.driver

    @property
    def is_windows(self) -> bool:
        return self.platform.startswith("win")

    @property
    def is_mac(self) -> bool:
        return self.platform in MAC_PLATFORMS

    @property
    def capabilities(self) -> tuple[Capability, ...]:
        return tuple(sorted({gpu.capability for gpu in self.gpus}))

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "platform": self.platform,
            "driver": self.driver,
            "glibc": self.glibc,
            "gpus": [str(capability) for capability in self.capabilities],
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Machine:
        gpus = tuple(Gpu(Capability.parse(text)) for text in data["gpus"])
        return cls(data["platform"], gpus, data.get("driver"), data.get("glibc"), data["name"])
