"""Load the patterns in catalog/data/logs/. causes.toml describes their keys."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from conda_gpuenv.catalog import read_data
from conda_gpuenv.doctor.logs.phrases import Phrase
from conda_gpuenv.models.findings import Code, Severity


@dataclass(frozen=True, eq=False)
class Rule:
    """The finding that a phrase gives, and the conditions under which it does."""

    code: Code
    severity: Severity
    message: str
    hint: str
    symptom: bool
    inherent: bool
    foreign: bool
    when: Mapping[str, Sequence[str]]
    given: Sequence[str]
    unless: Sequence[str]

    def applies(self, values: Mapping[str, str], matched: Collection[str]) -> bool:
        if self.given and not any(name in matched for name in self.given):
            return False
        if any(name in matched for name in self.unless):
            return False
        return all(
            key in values and any(fnmatchcase(values[key].lower(), glob.lower()) for glob in globs)
            for key, globs in self.when.items()
        )


@dataclass(frozen=True)
class Pattern:
    phrases: tuple[Phrase, ...]
    rules: tuple[Rule, ...] = ()  # the first that applies counts; none for mere context


@cache
def cures() -> dict[str, str]:
    return read_data("logs/cures.toml")


def _with_cures(hint: str) -> str:
    return re.sub(r"\{(\w+)\}", lambda field: cures().get(field[1], field[0]), hint)


def _rule(row: Mapping[str, Any]) -> Rule:
    code = Code(row["code"])
    return Rule(
        code=code,
        severity=Severity.INFO if code is Code.NOTE else Severity(row.get("severity", "error")),
        message=row["message"],
        hint=_with_cures(row.get("hint", "")),
        symptom=row.get("symptom", False),
        inherent=row.get("inherent", False),
        foreign=row.get("foreign", False),
        when=row.get("when", {}),
        given=row.get("given", ()),
        unless=row.get("unless", ()),
    )


@cache
def patterns() -> dict[str, Pattern]:
    """Return the patterns by name, the likeliest main cause first."""
    found = {
        name: Pattern(tuple(map(Phrase, texts))) for name, texts in read_data("logs/context.toml").items()
    }
    for name, row in read_data("logs/causes.toml").items():
        rules = [*(_rule(row | case) for case in row.get("cases", ())), _rule(row)]
        found[name] = Pattern(tuple(map(Phrase, row["phrases"])), tuple(rules))
    return found
