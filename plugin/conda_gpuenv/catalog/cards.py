"""Cards by name, as people, nvidia-smi and lspci write them."""

from __future__ import annotations

import re
from difflib import get_close_matches
from functools import cache
from typing import Any

from conda_gpuenv.catalog import read_data
from conda_gpuenv.models.machine import Capability, Gpu

NVIDIA_ONLY = "conda-gpuenv serves only NVIDIA's cards."
ROCM_DOCS = (
    "https://rocm.docs.amd.com, which lists the cards that ROCm serves and the frameworks' builds for it"
)
_AMD = re.compile(
    r"\b(amd|ati|radeon|instinct|rx ?\d{3,4}|mi ?\d{2,3}[ax]?|gfx ?\d{3,4}|ryzen|navi|vega)", re.I
)
_INTEL = re.compile(r"\b(intel|arc|iris|gaudi)\b", re.I)
# Applied in order to the lower-case name. What is left are the words that tell one chip from another.
_SPELLINGS = (
    (r"^.*\[(.+)\].*$", r"\1"),  # lspci: GA102 [GeForce RTX 3090]
    (r"^gpu \d+:|\(uuid:.*|\((?:r|tm)\)|\bmig\b.*", " "),
    (r"lite hash rate|\brev\.? ?\w\b|\b(?:refresh|lc)\b", " "),  # revisions and cooling
    (r"^\d+ ?[x×*] ?|[ ]?[×*] ?\d+$| x ?\d+$", " "),  # a count of cards
    (r"\b\d{1,3} ?gi?b?\b|-\d{1,2}[abcqe]\b|-pg\d+-\d+|-(?:n|ls)$", " "),  # memory, vGPU and board codes
    (r"max[- ]?[qp]|pci-?e(?:xpress)?|sxm\d?|hbm\de?|g?ddr\dx?|nvl\d*|\bv2\b", " "),
    (r"nvidia|geforce|tesla|super|(?<![a-z])ti(?!tan)", " "),
    (r"(rtx|gtx|titan|quadro|(?<![a-z])(?:gt|pro)(?![a-z])|ada)", r" \1 "),
    (r"(?<![a-z\d])(mx|g[bh]|[abhklmpt])[ -]+(?=\d)", r"\1"),
    (r"\b([1-5]0[5-9]0|16[56]0) ?[dms]\b", r"\1"),  # 4090D, 3060M, 2070S
    (r"(?<=\d) (mx?|[ad])\b", r"\1"),
    (r"\b(gpu|graphics|card|laptop|mobile|notebook|desktop|workstation|server|embedded|with|design)\b", " "),
    (r"\b(edition|generation|gen|founders|collectors|ceo|fe|oc|lhr|oem|sff|boost|active|lovelace)\b", " "),
    (r"\b(grid|hgx|dgxs?|fhhl|cnx|ac|grace|superchip|tensor|core)\b", " "),
)
# Words that people add to cards that do not bear them: "Quadro RTX A4000", "Ampere A100".
_LOOSE = {"quadro", "kepler", "maxwell", "pascal", "volta", "turing", "ampere", "ada", "hopper", "blackwell"}


def _words(name: str) -> tuple[str, ...]:
    name = name.lower().replace("_", " ").strip()
    for pattern, replacement in _SPELLINGS:
        name = re.sub(pattern, replacement, name)
    return tuple(re.findall(r"[a-z\d]+", name))


@cache
def _data() -> dict[str, Any]:
    return read_data("cards.toml")


@cache
def known_cards() -> tuple[Gpu, ...]:
    """Oldest first, and within a capability the best known first."""
    return tuple(
        Gpu(Capability.parse(capability), family.format(model))
        for capability, families in _data()["cards"].items()
        for family, models in families.items()
        for model in models.split()
    )


@cache
def _words_of_cards() -> dict[Gpu, tuple[str, ...]]:
    return {card: _words(card.name or "") for card in known_cards()}


def cards_named(name: str) -> list[Gpu]:
    """The cards that `name` can mean: listed ones, or a new card of a known series."""
    words = _words(name)
    return _cards_with(set(words)) or _new_in_series(name, words) or _cards_with(set(words) - _LOOSE)


def _cards_with(words: set[str]) -> list[Gpu]:
    """The cards with just these words, else all that have them."""
    fitting = {card: own for card, own in _words_of_cards().items() if words and words <= set(own)}
    return [card for card, own in fitting.items() if words == set(own)] or list(fitting)


def _new_in_series(name: str, words: tuple[str, ...]) -> list[Gpu]:
    return [
        Gpu(Capability.parse(capability), name)
        for capability, patterns in _data()["series"].items()
        if any(re.fullmatch(pattern, " ".join(words)) for pattern in patterns)
    ]


def capability_of(name: str) -> Capability | None:
    """None for a name that is unknown or ambiguous."""
    found = {card.capability for card in cards_named(name)}
    return found.pop() if len(found) == 1 else None


def other_maker(name: str) -> tuple[str, str] | None:
    """For a card that is not NVIDIA's, whose it is and where its builds are."""
    if _AMD.search(name):
        return "AMD", f"See {ROCM_DOCS}."
    return (
        ("Intel", "It needs the frameworks' XPU builds, which Intel documents.")
        if _INTEL.search(name)
        else None
    )


@cache
def is_data_centre(gpu: Gpu) -> bool | None:
    """None where neither the name nor the capability tells."""
    known = _data()["data-centre"]
    if cards := cards_named(gpu.name or ""):
        is_server = "server edition" in (gpu.name or "").lower()
        return is_server or all(re.fullmatch(known["names"], card.name or "") for card in cards)
    return str(gpu.capability) in known["capabilities"] or None


def similar_names(name: str) -> list[str]:
    names = {" ".join(words): card.name or "" for card, words in _words_of_cards().items()}
    return [names[key] for key in get_close_matches(" ".join(_words(name)), names, cutoff=0.7)]


@cache
def unserved() -> dict[Capability, str]:
    """The capabilities that no environment can be planned for, each with the reason."""
    reasons = _data()["unserved"]
    return {Capability.parse(text): reason for reason, texts in reasons.items() for text in texts}
