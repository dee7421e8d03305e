"""Turn the phrases that match a log into findings, the main cause first."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

from conda_gpuenv.catalog.cuda import generations
from conda_gpuenv.catalog.rules import judge_cuda
from conda_gpuenv.doctor.logs.facts import Facts, normalised
from conda_gpuenv.doctor.logs.patterns import Rule, patterns
from conda_gpuenv.doctor.logs.phrases import Match
from conda_gpuenv.doctor.logs.reading import read_chunks
from conda_gpuenv.doctor.logs.search import search
from conda_gpuenv.models.findings import Code, Finding, Severity, note
from conda_gpuenv.models.machine import Gpu, Machine

_MAX_LIBRARIES = 12

_NOT_RECOGNISED = note(
    "No error of the environment was recognised in this log. Only known messages are, so there may be one.",
    "`conda gpuenv doctor --run -n ENV` checks the environment itself.",
)


@dataclass(frozen=True)
class Cause:
    finding: Finding
    libraries: tuple[str, ...] = ()
    symptom: bool = False  # it has several possible causes, of which the finding names the likeliest
    inherent: bool = False  # no environment cures it
    foreign: bool = False  # it shows that the card is another maker's


@dataclass(frozen=True)
class Diagnosis:
    causes: list[Cause]
    facts: Facts

    @property
    def findings(self) -> list[Finding]:
        return [cause.finding for cause in self.causes]

    def to_json(self) -> dict[str, Any]:
        gpu = self.facts.gpu()
        return {
            "framework": self.facts.framework,
            "card": gpu and gpu.name,
            "capability": gpu and str(gpu.capability),
            **{key: self.facts.versions.get(key) for key in ("driver", "driver_cuda", "cuda", "cudnn")},
            "libraries": list(dict.fromkeys(name for cause in self.causes for name in cause.libraries)),
        }


def diagnose(log: BinaryIO) -> Diagnosis:
    found = search(
        (phrase for pattern in patterns().values() for phrase in pattern.phrases), read_chunks(log)
    )
    matched = {
        name: matches
        for name, pattern in patterns().items()
        if (matches := [match for phrase in pattern.phrases for match in found[phrase]])
    }
    facts = Facts.from_matches(matched)
    causes = list(_stated_causes(matched, facts))
    stated = {cause.finding.code for cause in causes if not cause.symptom}
    causes += [Cause(finding) for finding in _version_clashes(matched, facts) if finding.code not in stated]
    causes.sort(key=lambda cause: cause.finding.severity.rank)
    causes = _without_explained_symptoms(causes)
    if foreign := next((cause for cause in causes if cause.foreign), None):
        causes = _without_cuda_advice(foreign, causes)
    elif all(cause.finding.severity is Severity.INFO for cause in causes):
        causes.insert(0, Cause(_NOT_RECOGNISED))
    return Diagnosis(causes, facts)


def build_cause(log: BinaryIO) -> Finding | None:
    """Why a build failed, if its log shows a fault of the toolchain, of the source's age or of the memory."""
    for cause in diagnose(log).causes:
        finding = cause.finding
        if cause.symptom and finding.code is Code.NOTE:
            return replace(finding, code=Code.INSTALL_FAILED)
        if finding.is_error and finding.code in (Code.TOOLCHAIN_MISMATCH, Code.EXTENSION_MISMATCH):
            return finding
    return None


def _stated_causes(matched: Mapping[str, Sequence[Match]], facts: Facts) -> Iterator[Cause]:
    explained: list[Match] = []  # two patterns may share a phrase, and then the first with a rule wins
    for name, matches in matched.items():
        groups: dict[Rule, list[Match]] = {rule: [] for rule in patterns()[name].rules}
        for match in _without_partial(matches):
            if match in explained:
                continue
            values = {**facts.versions, **normalised(match.values)}
            if rule := next((rule for rule in groups if rule.applies(values, matched)), None):
                groups[rule].append(match)
                explained.append(match)
        yield from (_cause(rule, group, facts) for rule, group in groups.items() if group)


def _without_partial(matches: Sequence[Match]) -> list[Match]:
    """Drop a match whose values an earlier, longer phrase also captured: both are of one line."""
    return [
        match
        for index, match in enumerate(matches)
        if not any(match.values.items() < earlier.values.items() for earlier in matches[:index])
    ]


def _cause(rule: Rule, matches: Sequence[Match], facts: Facts) -> Cause:
    libraries = tuple(dict.fromkeys(each.values["library"] for each in matches if "library" in each.values))
    values = {key: value for each in reversed(matches) for key, value in normalised(each.values).items()}
    if libraries:
        values["library"] = ", ".join(libraries[:_MAX_LIBRARIES])
    if values.get("needed_by") in libraries:
        del values["needed_by"]
    fields = facts.fields(values)
    message = f'{_format(rule.message, fields)}\nThe log says: "{matches[0].quote}"'
    finding = Finding(rule.code, message, _format(rule.hint, fields), rule.severity)
    return Cause(finding, libraries, rule.symptom, rule.inherent, rule.foreign)


def _format(template: str, fields: Mapping[str, str]) -> str:
    """Format each line, leaving out those that need a value which the log does not give."""
    sentences = []
    for line in template.splitlines():
        with suppress(KeyError):
            sentences.append(line.format_map(fields))
    return " ".join(sentences)


def _version_clashes(matched: Mapping[str, Sequence[Match]], facts: Facts) -> list[Finding]:
    """Check that the card, driver and CUDA that the log names can work together."""
    cuda, gpu = facts.versions.get("cuda"), facts.gpu()
    if cuda is None or "gpu-works" in matched:
        return []
    machine = Machine("linux-64", driver=facts.driver)
    if gpu:
        # Code for the first card of a major also runs on its later ones, which that CUDA never knew.
        first = next((known for known in generations() if known.major == gpu.capability.major), None)
        if first and judge_cuda(cuda, Machine(machine.platform, (Gpu(first),))):
            machine = replace(machine, gpus=(gpu,))
    return judge_cuda(cuda, machine)


def _without_cuda_advice(foreign: Cause, causes: list[Cause]) -> list[Cause]:
    """On another maker's card, that stands for every error that is not Python's own."""
    kept = [c for c in causes if not c.foreign and c.finding.code in (Code.PYTHON_DEPENDENCY, Code.NOTE)]
    if any(cause.finding.is_error for cause in causes if cause not in kept):
        error = replace(foreign.finding, code=Code.GPU_UNSUPPORTED, severity=Severity.ERROR)
        foreign = replace(foreign, finding=error)
    return sorted([foreign, *kept], key=lambda cause: cause.finding.severity.rank)


def _without_explained_symptoms(causes: list[Cause]) -> list[Cause]:
    """Drop all symptoms if the log gives a definite cause, and else all but the first."""
    explained = any(
        cause.finding.is_error and not cause.symptom and cause.finding.code is not Code.PYTHON_DEPENDENCY
        for cause in causes
    )
    kept = None if explained else next((cause for cause in causes if cause.symptom), None)
    return [cause for cause in causes if not cause.symptom or cause is kept]
