"""uv's account of a failed resolution, as a conflict. uv gives it only as prose, which is read only here."""

from __future__ import annotations

import re
from collections.abc import Iterable

from conda_gpuenv.indexes.index import configured_files
from conda_gpuenv.indexes.metadata import read_metadata
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.logs import excerpt
from conda_gpuenv.models.constraints import comparable
from conda_gpuenv.models.findings import Code, Finding, Refusal, redact
from conda_gpuenv.resolve.conflicts import PYTHON, Conflict, Kind
from conda_gpuenv.sources.old_tools import needs_older_python

_NO_SOLUTION = 1  # uv's exit status where other versions might work; 2 is for all that stopped it trying
# A local version outranks the index's file of the same release, and still satisfies `==`.
OFFER_LABEL = "+gpuenv"
# Offline, uv passes over a release whose metadata it has not cached, and says so only in its log.
SHOW_GAPS = {"RUST_LOG": "uv_resolver=warn"}

_NAME = r"[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?"
_PACKAGE = re.compile(
    rf"({_NAME})(?=[\[{{]|[<>=!~]=?[=\d]| @ | was not found)"
    r"|(?:depends? on|requires?|versions? of|and) "
    rf"(?!(?:all|because|one|only|the|we|you|your|building)\b)({_NAME})"
)
_ASIDES = re.compile(
    r"(?m)^(?:warning:|WARN| *(?:Updat|Download)(?:ing|ed)| *Building| *Built) .*\n|^\s*hint: (?s:.*)"
)
_ABOUT_PYTHON = re.compile(r"Python|python_(?:full_)?version|no usable wheels|has no wheels|have no wheels")
_NO_WHEEL = re.compile("no usable wheels|is disabled")
_BACKEND_FAILED = re.compile(
    r"build\s+backend\s+returned\s+an\s+error|build-system\.requires|Failed to (\w+ and )?build"
)
_FAILED_BUILD = re.compile(rf"`({_NAME})(?:==([\w.+!]+))?[` ]")


def conflict_in(output: str, status: int, planned: Iterable[str], foreign: str | None) -> Conflict:
    """Read a failed `uv pip compile`. Raise a Refusal where no other choice of versions would help.

    uv saw one version of each `planned` package. `foreign` is the platform, if it is not this machine's.
    """
    text = redact(_ASIDES.sub("", output)).replace(OFFER_LABEL, "")
    text = re.sub(r"(?m)^error: |^ *(?:cause:|×|╰─▶|├─▶|│) ?| @ file:\S*/stubs/\S*\.whl", "", text).strip()
    headline, _, details = text.partition("\n")
    if status != _NO_SOLUTION or "Git operation failed" in text:
        hint = "Check the network, the index settings and their credentials, then run the same command again."
        raise Refusal.of(Code.SOURCE_UNREACHABLE, f"The wheels cannot be resolved:\n{excerpt(text)}", hint)
    if not headline.startswith("No solution"):
        return _failed_build(headline, details, output)
    proof = " ".join(details.split())
    names = {comparable(before or after) for before, after in _PACKAGE.findall(proof)}
    names |= {PYTHON} if _ABOUT_PYTHON.search(proof) else set()
    hint = "Loosen or remove the pip dependency named above."
    if foreign and _NO_WHEEL.search(proof):
        hint = (
            f"It needs a build, which cannot be done here for {foreign}. "
            f"Plan on a {foreign} machine, or offer a wheel for it through find-links."
        )
    for name in map(re.escape, planned):
        absent = rf"there (?:is|are) no versions? of ({name}(?![\w.-])\S*)"
        proof = re.sub(absent, r"\1 is not what is planned", proof)
    # Each step of uv's proof starts with "because", and the last ones hold the conclusion.
    steps = "\n".join(re.split(r"(?<=\.) (?=(?:And b|B)ecause )", proof))
    finding = Finding(Code.UNSATISFIABLE, f"The pip dependencies have no solution:\n{excerpt(steps)}", hint)
    return Conflict(Kind.WHEELS, (finding,), frozenset(names))


def check_indexes(network: Network, complaint: str) -> None:
    """Refuse if an index is the cause of uv's failure.

    uv takes a refusal or a login page for a missing package or a damaged wheel. Our own reader does not.
    """
    complaint = " ".join(complaint.split())
    if absent := re.search(
        r"([\w.-]+) was not found in|there (?:are|is) no versions? of ([\w.-]+)", complaint
    ):
        configured_files(network, absent[1] or absent[2])
    if damaged := re.search(r"([\w.-]+)==(\S+) has (?:an )?invalid", complaint):
        files = configured_files(network, damaged[1])
        for wheel in [file for file in files if f"-{damaged[2]}-" in file.filename][:1]:
            try:
                read_metadata(network, wheel)
            except Refusal as refusal:
                if refusal.findings[0].code is Code.SOURCE_UNREACHABLE:
                    raise


def is_cache_fault(status: int, output: str) -> bool:
    """Whether a damaged entry of uv's cache may be the cause. uv does not mend those."""
    return status != _NO_SOLUTION or bool(re.search(r"(?<![\w-])cache(?![\w-])", output.partition("\n\n")[0]))


def has_lost_files(output: str) -> bool:
    """Whether uv's cache lacks a wheel that it has unpacked. uv would only look for other versions."""
    return "failed to read directory" in output


def failed_build_in(output: str) -> str | None:
    """The requirement whose build failed: empty if uv does not say which, and None if none did."""
    if not _BACKEND_FAILED.search(output):
        return None
    found = re.search(r"Failed to (?:download and )?build\s+`([^`]+)`", output)
    return " ".join(found[1].split()) if found else ""


def lacking_extras(output: str) -> frozenset[str]:
    """The stubs that were asked for an extra."""
    return frozenset(re.findall(r"package `([\w.-]+) @ [^`]*` does not have an extra named", output))


def lacks_the_network(output: str) -> bool:
    """Whether an offline run missed something that uv has not cached."""
    return bool(
        re.search(
            "in the cache|downloaded from a registry|network (?:was|is) disabled", " ".join(output.split())
        )
    )


def _failed_build(headline: str, details: str, output: str) -> Conflict:
    message = f"{headline}, which was needed to learn its requirements:\n{excerpt(details, whole=output)}"
    finding = Finding(Code.UNSATISFIABLE, message, "Take a version that has a wheel, or conda's package.")
    failed = _FAILED_BUILD.search(headline)
    names = {comparable(failed[1])} if failed else set()
    names |= {PYTHON} if needs_older_python(output) else set()
    return Conflict(Kind.SOURCE, (finding,), frozenset(names), version=(failed and failed[2]) or "")
