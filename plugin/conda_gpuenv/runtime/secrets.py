"""Variables that hold a password or a token. Whatever we write holds only their names.

Such a variable reads NAME = "${NAME}". Activation leaves it alone, so it is passed on from the shell.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from conda_gpuenv.credentials import redact
from conda_gpuenv.models.findings import Code, Finding, note, warning

# A variable that is wrongly taken for a secret is not set, so these are narrow.
_SECRET_NAME = re.compile(
    r"(TOKEN|PASSWORD|PASSWD|PASSPHRASE|SECRET|(API|ACCESS|SECRET|PRIVATE)_?KEY"
    r"|(DB|SQL|REDIS|SMTP|PROXY)_(PASS|PWD))(_?\d+)?$",
    re.I,
)
_POSSIBLE_NAME = re.compile(r"(^|_)(KEY|TOKEN|SECRET|PASS|PASSWORD|PAT|AUTH|CREDENTIALS?)(_|$)", re.I)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\w[\w+/=-]{19,}")
_PUBLIC_NAME = re.compile(r"PUBLIC_?KEY$|(^|_)(BOS|EOS|PAD|UNK|SEP|CLS|MASK|START|END|STOP)_TOKEN$", re.I)
# A count, a switch, or the file that holds the secret.
_PUBLIC_VALUE = re.compile(
    r"\d{0,5}|(?i:true|false|yes|no|on|off|none|.*\.(json|pem|key|txt))|[~.]{0,2}/[a-z\d_./-]*"
)
_SECRET_VALUE = re.compile(
    r"\b(hf_|gh[opsu]_|github_pat_|glpat-|sk-|xox[abp]-|pypi-|nvapi-)(?=[\w-]*[A-Z\d])[\w-]{20}"
    r"|\bBearer \S|PRIVATE KEY-----|(?i:\b(password|pwd|secret|token|api[-_]?key|AccountKey)=)[^\s$]"
)


class Secret(str):
    """As text it is the reference ${NAME}, so whatever writes or prints it gives nothing away."""

    value: str  # the first locks hashed it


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


def run_time_notes(variables: Mapping[str, str]) -> list[Finding]:
    """Say which variables a lock or an export holds without a value."""
    if not (names := passed_at_run_time(variables)):
        return []
    message = f"Only the name is kept of these variables, which are passed at run time: {', '.join(names)}."
    return [note(message, "Set each in the shell that runs the program.")]


def unset_secrets(variables: Mapping[str, str]) -> list[Finding]:
    """Warn of the variables that the user's file gives a value, and that activation will not set."""
    if not (names := [name for name, value in variables.items() if isinstance(value, Secret)]):
        return []
    message = f"No password or token is written into an environment, so it does not set {', '.join(names)}."
    hint = (
        f'Set each in your shell. Then write {names[0]} = "{reference(names[0])}" in the place of its value.'
    )
    return [warning(Code.INVALID_SPEC, message, hint)]
