"""Machines that are described, in a spec, by flags or by conda's override variables."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import replace

from conda_gpuenv.catalog.cards import NVIDIA_ONLY, cards_named, other_maker, similar_names, unserved
from conda_gpuenv.catalog.cuda import generation_of, generations, paired_driver, releases
from conda_gpuenv.machine.detection import Detection, bare_host, detect
from conda_gpuenv.machine.host import host_glibc, host_platform
from conda_gpuenv.models.findings import Code, Refusal, note
from conda_gpuenv.models.machine import GPU_PLATFORMS, MAC_PLATFORMS, PLATFORMS, Capability, Gpu, Machine

_CUDA, _ARCH, _GLIBC = "CONDA_OVERRIDE_CUDA", "CONDA_OVERRIDE_CUDA_ARCH", "CONDA_OVERRIDE_GLIBC"

_CAPABILITY = re.compile(r"(?:(?:sm|compute|cc)[ _-]?)?(\d{1,2}\.\d|\d\d|1[0-2]\d)[af]?(?:\+ptx)?", re.I)
_CUDA_VERSION = re.compile(r"\d{1,2}(?:\.\d+){0,2}")
_ASK_THE_CARD = "`nvidia-smi --query-gpu=compute_cap --format=csv` prints it"
_LONGEST_NAME = 200
_MOST_CHOICES = 6


def describe_machine(
    *,
    name: str,
    gpus: Iterable[str] = (),
    driver: str | None = None,
    platform: str | None = None,
    glibc: str | None = None,
    cpu: bool = False,
    where: str,
) -> Machine:
    """Parse a target's keys into a Machine. Raises Refusal for a bad value.

    `where` starts each error: a table such as "spec.toml: targets.lab", or "--" for flags.
    """

    def place(key: str) -> str:
        return f"--{key.removesuffix('s')}" if where.startswith("--") else f"{where}.{key}"

    gpus = tuple(gpus)
    if gpus and platform is None and host_platform() in MAC_PLATFORMS:
        platform = GPU_PLATFORMS[0]  # the card is in another machine
    platform = _parse_platform(platform, place("platform"))
    if gpus and platform in MAC_PLATFORMS:
        hint = f"Name no card for a Mac, or name one of {', '.join(GPU_PLATFORMS)}."
        raise _invalid(place("platform"), f"there is no CUDA for {platform}.", hint)
    if cpu and (gpus or driver):
        hint = "Remove gpus and driver, or remove cpu. For both kinds of machine, write two targets."
        raise _invalid(place("cpu"), "a CPU target has no card and no driver.", hint)
    glibc = host_glibc() if glibc is None else _parse_glibc(glibc, place("glibc"))
    return Machine(
        name=name,
        platform=platform,
        gpus=tuple(dict.fromkeys(_parse_gpu(text, place("gpus")) for text in gpus)),
        driver=None if driver is None else _parse_driver(driver, place("driver")),
        glibc=glibc if platform.startswith("linux") else None,
    )


def current_machine() -> Detection:
    """The detected machine, with conda's override variables applied. An empty one means "there is none"."""
    given = {name: os.environ[name].strip() for name in (_CUDA, _ARCH, _GLIBC) if name in os.environ}
    if given.get(_CUDA) == "":
        given[_ARCH] = ""
    machine, findings = Detection(bare_host(), []) if {_CUDA, _ARCH} <= given.keys() else detect()
    if (cuda := given.get(_CUDA)) is not None:
        machine = replace(machine, driver=_driver_for(cuda) if cuda else None, compat=None)
    if (arch := given.get(_ARCH)) is not None:
        # conda lets a build string follow, as in "8.6=0".
        texts = re.split(r"[,;]", arch.partition("=")[0]) if arch else []
        machine, findings = replace(machine, gpus=tuple(_parse_gpu(text, _ARCH) for text in texts)), []
    if (glibc := given.get(_GLIBC)) is not None and machine.platform.startswith("linux"):
        machine = replace(machine, glibc=_parse_glibc(glibc, _GLIBC) if glibc else None)
    if given:
        settings = ", ".join(f"{name}={os.environ[name]}" for name in given if name in os.environ)
        hint = f"Set {_ARCH} too, to name the card." if cuda and not machine.gpus else ""
        findings.append(note(f"This machine is described by {settings}.", hint))
    return Detection(machine, findings)


def _invalid(where: str, message: str, hint: str) -> Refusal:
    return Refusal.of(Code.INVALID_SPEC, f"{where}: {message}", hint)


def spelling(capability: Capability) -> str:
    """Return how to write a capability in a target: "sm_124" where "12.4" would read as a CUDA version."""
    if capability not in generations() and capability.major <= 12 and str(capability) in releases():
        return f"sm_{capability.major}{capability.minor}"
    return str(capability)


def _parse_gpu(text: str, where: str) -> Gpu:
    text = " ".join(text.split())[:_LONGEST_NAME]
    match = _CAPABILITY.fullmatch(text)
    gpu = Gpu(Capability.parse(match[1])) if match else _card(text, where)
    if reason := unserved().get(gpu.capability):
        raise Refusal.of(Code.GPU_UNSUPPORTED, f"{where}: {gpu} cannot be served: {reason}.")
    is_ambiguous = text == str(gpu.capability) != spelling(gpu.capability)
    if generation_of(gpu.capability) is None or is_ambiguous:
        hint = f"The known ones are {', '.join(map(str, generations()))}. It is not the CUDA version."
        if generation_of(gpu.capability):
            hint += f' For a new card, write "{spelling(gpu.capability)}".'
        raise _invalid(where, f"no card has compute capability {gpu.capability}.", hint)
    return gpu


def _card(name: str, where: str) -> Gpu:
    cards = cards_named(name)
    if not cards and (other := other_maker(name)):
        raise _invalid(where, f'"{name}" is an {other[0]} card. {NVIDIA_ONLY}', other[1])
    if not cards:
        similar = " or ".join(f'"{other}"' for other in similar_names(name))
        hint = f'give the compute capability, such as "8.6": {_ASK_THE_CARD}.'
        hint = f"Did you mean {similar}? If not, {hint}" if similar else f"For a card that is new, {hint}"
        raise _invalid(where, f'"{name}" is an unknown card: no NVIDIA card is listed by that name.', hint)
    choices = {card.capability: card for card in reversed(cards)}
    if len(choices) > 1:
        listed = ", ".join(map(str, list(choices.values())[:_MOST_CHOICES]))
        hint = f"Give the full name, or the compute capability: {_ASK_THE_CARD}."
        raise _invalid(where, f'"{name}" is ambiguous. It can mean {listed}.', hint)
    return Gpu(cards[0].capability, name)


def _parse_driver(text: str, where: str) -> str:
    text = text.strip()
    if match := re.fullmatch(r"[rv]?([1-9]\d{2,3}(?:\.\d{1,3}){0,2})(?:\.(?:x+|\*))?", text, re.I):
        return match[1]
    # Windows' Device Manager shows 536.25 as 31.0.15.3625.
    if match := re.fullmatch(r"\d\d\.\d+\.1(\d)\.(\d{1,4})", text):
        digits = match[1] + match[2].zfill(4)
        return f"{digits[:3]}.{digits[3:]}"
    hint = 'Give the "Driver Version" that nvidia-smi shows, such as "535.104.05" or "535".'
    if _CUDA_VERSION.fullmatch(text):
        hint += f' If nvidia-smi shows "CUDA Version: {text}", the driver is "{paired_driver(text)}".'
    raise _invalid(where, f'"{text}" is not a driver version.', hint)


def _driver_for(cuda: str) -> str:
    if not _CUDA_VERSION.fullmatch(cuda):
        raise _invalid(_CUDA, f'"{cuda}" is not a CUDA version.', "Set it to one such as 12.4, or unset it.")
    return paired_driver(cuda)


def _parse_platform(text: str | None, where: str) -> str:
    platform = host_platform() if text is None else text.strip().lower().replace("_", "-")
    if platform not in PLATFORMS:
        subject = f"this machine's platform, {platform}," if text is None else f'"{text}"'
        message = f"{subject} is not one that environments are made for."
        raise _invalid(where, message, f"Name one of {', '.join(PLATFORMS)}.")
    return platform


def _parse_glibc(text: str, where: str) -> str:
    if not (match := re.fullmatch(r"(2\.\d{1,3})(?:\.\d+)?", text.strip())):
        hint = 'Give the one that `ldd --version` shows there, such as "2.28".'
        raise _invalid(where, f'"{text}" is not a glibc version.', hint)
    return match[1]
