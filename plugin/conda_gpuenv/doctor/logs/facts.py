"""The framework, card and versions that a log names."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec

from conda_gpuenv.catalog.cards import capability_of
from conda_gpuenv.catalog.cuda import cuda_of_driver, generation_of, oldest_driver, paired_driver
from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.catalog.libraries import component_of
from conda_gpuenv.catalog.sonames import cuda_majors_of
from conda_gpuenv.doctor.logs.phrases import Match
from conda_gpuenv.models.machine import Capability, Gpu
from conda_gpuenv.models.versions import major

# Only these libraries carry their CUDA's major in their names.
_CUDA_IN_NAME = re.compile(r"(?:cudart|cublas|cublasLt|nvrtc|nvJitLink)(?:\.so\.|64_|_)(1\d|9)", re.I)
_LOG_WIDE_KEYS = ("capability", "driver", "driver_cuda", "cuda", "cudnn")


@dataclass(frozen=True)
class Facts:
    framework: str | None  # None too where the log mentions several
    packages: tuple[str, ...]  # those with GPU code that its tracebacks pass through
    cards: tuple[Gpu, ...]
    versions: Mapping[str, str]  # the first value of each of _LOG_WIDE_KEYS, from anywhere in the log
    portable: str = ""  # the folder of a portable Python that it ran on

    @classmethod
    def from_matches(cls, matched: Mapping[str, Sequence[Match]]) -> Facts:
        mentioned = [name for name in frameworks() if name in matched]
        names = [match.quote for match in matched.get("card", ())]
        cards = tuple(Gpu(capability, name) for name in names if (capability := capability_of(name)))
        packages = tuple(match.quote.removeprefix("packages/") for match in matched.get("gpu-package", ()))
        versions: dict[str, str] = {}
        for matches in matched.values():
            for match in matches:
                for key, value in normalised(match.values).items():
                    if key in _LOG_WIDE_KEYS:
                        versions.setdefault(key, value)
        portable = next((match.quote for match in matched.get("portable-python", ())), "")
        return cls(mentioned[0] if len(mentioned) == 1 else None, packages, cards, versions, portable)

    @property
    def driver(self) -> str | None:
        """The driver's version, or else the driver branch that reports the log's CUDA version."""
        cuda = self.versions.get("driver_cuda")
        return self.versions.get("driver") or (paired_driver(cuda) if cuda else None)

    def gpu(self, capability: str | None = None) -> Gpu | None:
        """The card with this capability; by default, the one that the log is about."""
        capability = capability or self.versions.get("capability")
        if capability is None:
            return self.cards[0] if self.cards else None
        wanted = Capability.parse(capability)
        return next((card for card in self.cards if card.capability == wanted), Gpu(wanted))

    def fields(self, own: Mapping[str, str]) -> dict[str, str]:
        """Return the values to format a message with: one match's own, the log's, and derived ones."""
        fields = {**self.versions, **own}
        target = ""
        if gpu := self.gpu(fields.get("capability")):
            target += f" --gpu {gpu.capability}"
            fields |= {"gpu": str(gpu), "sm": "sm_{}{}".format(*gpu.capability)}
            if generation := generation_of(gpu.capability):
                last = f"to {generation.last_cuda}.x" if generation.last_cuda else "or later"
                fields |= {"generation": generation.name, "cuda_range": f"{generation.first_cuda} {last}"}
        if self.driver:
            target += f" --driver {self.driver}"
            fields.setdefault("driver_cuda", cuda_of_driver(self.driver))
        if "cuda" in fields:
            fields["needed_driver"] = oldest_driver(fields["cuda"], windows=False)
        if match := _CUDA_IN_NAME.search(fields.get("library", "")):
            fields["library_cuda"] = match[1]
        if self.packages:
            fields["packages"] = ", ".join(self.packages)
        # A recipe holds only the framework, and would leave the log's other packages out.
        source = f"--recipe {self.framework}" if self.framework and not self.packages else "-f SPEC"
        from_spec = f"`conda gpuenv create -n NEW -f SPEC{target}`"
        fields |= {"create": f"`conda gpuenv create -n NEW {source}{target}`", "create_from_spec": from_spec}
        fields |= {"pip": "python -m pip"} | _wheel_of(fields.get("library", ""))
        if self.portable:  # the doctor examines only environments
            return fields | {"pip": f"{self.portable}\\python.exe -m pip"}
        doctor = (
            "conda gpuenv doctor -n ENV" if find_spec("conda") else "python -m conda_gpuenv doctor -p ENV"
        )
        return fields | {"doctor": f"`{doctor}`", "fix": f"`{doctor} --fix`"}


def _wheel_of(libraries: str) -> dict[str, str]:
    """NVIDIA's wheel that holds the first of these libraries, if its name tells the CUDA."""
    name = libraries.partition(",")[0]
    component, majors = component_of(name), cuda_majors_of(name)
    wheel = component.wheel_name(majors.pop()) if component and len(majors) == 1 else None
    return {"library_wheel": wheel} if wheel else {}


def normalised(values: Mapping[str, str]) -> dict[str, str]:
    """Read "120" as capability 12.0 and "11040" as CUDA 11.4, and drop impossible values."""
    found = dict(values)
    if re.fullmatch(r"\d{1,2}\.\d|\d{2,3}", capability := found.pop("capability", "")):
        found["capability"] = str(Capability.parse(capability))
    for key in ("cuda", "driver_cuda"):
        if re.fullmatch(r"\d{4,5}", version := found.get(key, "")):
            found[key] = f"{int(version) // 1000}.{int(version) % 1000 // 10}"
        if key in found and not 5 < major(found[key]) < 100:
            del found[key]
    if "driver" in found and major(found["driver"]) < 100:
        del found["driver"]
    return found
