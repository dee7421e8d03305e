"""Variables that hold a password or a token. Specs' copies, locks, records and exports hold only their names.

Such a variable reads NAME = "${NAME}", and is passed at run time: by the shell, or by a file of its name in
the environment's secrets folder. That file is the one place to which we write a value.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from conda_gpuenv.credentials import redact
from conda_gpuenv.models.findings import Finding, note

SECRETS_FOLDER = "etc/gpuenv/secrets"

_SECRET_NAME = re.compile(
    r"(TOKEN|PASSWORD|PASSWD|PASSPHRASE|SECRET|CREDENTIALS?|(API|ACCESS|SECRET|PRIVATE)_?KEY"
    r"|(^|_)(PASS|PWD|PAT|AUTH))(_?\d+)?$",
    re.I,
)
_POSSIBLE_NAME = re.compile(r"(^|_)(KEY|TOKEN|SECRET|PASSWORD)(_|$)", re.I)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\w[\w+/=-]{19,}")
_PUBLIC_NAME = re.compile(r"PUBLIC_?KEY$|(^|_)(BOS|EOS|PAD|UNK|SEP|CLS|MASK|START|END|STOP)_TOKEN$", re.I)
# A switch, or the file that holds the secret.
_PUBLIC_VALUE = re.compile(r"[01]?|true|false|yes|no|on|off|none|.*\.(json|pem|key|txt)", re.I)
_SECRET_VALUE = re.compile(
    r"\b(hf_|gh[opsu]_|github_pat_|glpat-|sk-|xox[abp]-|pypi-|nvapi-)(?=[\w-]*[A-Z\d])[\w-]{20}"
    r"|\bBearer \S|PRIVATE KEY-----|(?i:\b(password|pwd|secret|token|api[-_]?key|AccountKey)=)[^\s$]"
)


class Secret(str):
    """As text it is the reference ${NAME}, so whatever writes or prints it gives nothing away."""

    value: str


def reference(name: str) -> str:
    return f"${{{name}}}"


def is_secret(name: str, value: str) -> bool:
    if value == reference(name):
        return False
    without_user = re.sub(r"://[\w.-]{1,15}@", "://", value)  # a longer one may be a token
    if redact(without_user) != without_user or _SECRET_VALUE.search(value):
        return True
    if _PUBLIC_NAME.search(name) or _PUBLIC_VALUE.fullmatch(value):
        return False
    return bool(_SECRET_NAME.search(name) or (_POSSIBLE_NAME.search(name) and _RANDOM.fullmatch(value)))


def concealed(variables: Mapping[str, str]) -> dict[str, str]:
    """Return `variables` with a Secret in the place of each password and token."""
    result = dict(variables)
    for name, value in variables.items():
        if is_secret(name, value):
            result[name] = secret = Secret(reference(name))
            secret.value = value
    return result


def passed_at_run_time(variables: Mapping[str, str]) -> list[str]:
    return [name for name, value in variables.items() if value == reference(name)]


def literal(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that are not passed at run time."""
    return {name: value for name, value in variables.items() if value != reference(name)}


def values_in(prefix: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Return what activating `prefix` sets."""
    values = literal(variables)
    for name in passed_at_run_time(variables):
        with suppress(OSError):
            values[name] = (prefix / SECRETS_FOLDER / name).read_text("utf-8", "replace").rstrip("\r\n")
    return values


def run_time_notes(variables: Mapping[str, str]) -> list[Finding]:
    """Say which variables a lock or an export holds without a value."""
    if not (names := passed_at_run_time(variables)):
        return []
    message = f"Only the name is kept of these variables, which are passed at run time: {', '.join(names)}."
    hint = f"Set each in the shell, or put its value into the environment's {SECRETS_FOLDER}/NAME."
    return [note(message, hint)]
