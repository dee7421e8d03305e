"""The steps that install a plan in a container image. Both kinds of recipe hold the same ones."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from conda_gpuenv.credentials import MASK, UnsetVariable, redact, reveal
from conda_gpuenv.export.image_wiring import wiring_of
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.indexes.vendors import locked_file_url
from conda_gpuenv.install.fetch.channels import check_locked_channels, package_url
from conda_gpuenv.models.findings import Code, Finding, Refusal, note, warning
from conda_gpuenv.models.plan import CondaPackage, Plan, spec_name
from conda_gpuenv.runtime import image_installer

PREFIX = "/opt/env"
ACTIVATE = f"{PREFIX}/{image_installer.ACTIVATE}"
# The first has conda, and is left behind. The second has bash and a glibc that is new enough for any plan.
BUILD_IMAGE, BASE_IMAGE = "condaforge/miniforge3:latest", "debian:stable-slim"
OPTIONAL_SECRETS = (image_installer.NETRC.name, image_installer.CERTIFICATES.name)


@dataclass(frozen=True)
class Steps:
    script: str  # for sh
    secrets: tuple[str, ...]  # the names of those that the build needs
    findings: tuple[Finding, ...]


def steps(plan: Plan, network: Network) -> Steps:
    """Raises Refusal unless the plan is for Linux."""
    if not plan.target.platform.startswith("linux"):
        message = f"A container runs Linux, and this plan is for {plan.target.platform}."
        raise Refusal.of(
            Code.USAGE, message, "Name a Linux target with --target, or add --platform linux-64."
        )
    check_locked_channels(plan.conda)
    logins: set[str] = set()

    def public(url: str) -> str:
        """The URL with a variable in the place of each literal token."""
        with suppress(UnsetVariable):
            opened = reveal(url)
            if "@" in _authority(opened) and "@" not in _authority(url) and not url.startswith("${"):
                logins.add(_authority(url))
            if "${" not in url:
                url = redact(re.sub(r"/t/[\w-]{8,}(?=/)", "/t/${CONDA_TOKEN}", opened))
        masked = rf"([\w-]+)={re.escape(MASK)}"
        return re.sub(masked, lambda key: f"{key[1]}=${{URL_{key[1].upper().replace('-', '_')}}}", url)

    def files(kind: str) -> list[list[str]]:
        return [
            [p.filename, p.sha256, public(p.url or locked_file_url(network, p.name, p.filename, p.origin))]
            for p in plan.pip
            if p.kind == kind
        ]

    conda = [[p.filename, p.sha256, public(package_url(p))] for p in _in_install_order(plan.conda)]
    wheels, sdists, git = files("wheel"), files("sdist"), [public(p.url) for p in plan.pip if p.kind == "git"]
    urls = [*(row[2] for row in (*conda, *wheels, *sdists)), *git]
    settings, indexes = network.settings, {}
    if sdists or git:  # for what their builds require
        indexes = {
            "PIP_INDEX_URL": [public(url) for url in settings.indexes[:1]],
            "PIP_EXTRA_INDEX_URL": [public(url) for url in settings.indexes[1:]],
            "PIP_FIND_LINKS": [public(url) for url in settings.find_links],
        }
    document = {"conda": conda, "wheels": wheels, "sdists": sdists, "git": git, "indexes": indexes}
    variables = sorted(set(re.findall(r"\$\{(\w+)\}", json.dumps(document))))
    script = f"""set -eu
folder=$(mktemp -d)
cat >"$folder/plan.json" <<'END_OF_PLAN'
{_as_json(document | wiring_of(plan, PREFIX))}
END_OF_PLAN
cat >"$folder/install.py" <<'END_OF_INSTALLER'
{Path(image_installer.__file__).read_text(encoding="utf-8")}END_OF_INSTALLER
PATH="/opt/conda/bin:$PATH" python "$folder/install.py" "$folder/plan.json" {PREFIX}
rm -r "$folder"
"""
    secrets = (*variables, *([image_installer.NETRC.name] if logins else []))
    return Steps(script, secrets, tuple(_findings(plan, urls, secrets)))


def _authority(url: str) -> str:
    return url.partition("://")[2].partition("/")[0]


def _in_install_order(packages: tuple[CondaPackage, ...]) -> list[CondaPackage]:
    from conda.common.toposort import toposort

    by_name = {package.name: package for package in packages}
    needs = {name: set(map(spec_name, package.depends)) & by_name.keys() for name, package in by_name.items()}
    return [by_name[name] for name in toposort(needs)]


def _as_json(document: dict[str, Any]) -> str:
    """ASCII, with a line for each entry. No line can end a here-document or start a section of a recipe."""
    parts = []
    for key, value in document.items():
        if isinstance(value, dict):
            brackets, rows = "{}", [f"{json.dumps(name)}: {json.dumps(item)}" for name, item in value.items()]
        else:
            brackets = "[]"
            rows = list(map(json.dumps, value)) if key in ("conda", "wheels", "sdists") else []
        entries = ",\n  ".join(rows)
        parts.append(f'"{key}": ' + (f"\n  {entries}\n".join(brackets) if rows else json.dumps(value)))
    # Apptainer takes two braces for the start of a build argument. They occur only within strings.
    return re.sub(r"(?<=\{)\{", r"\\u007b", "{\n" + ",\n".join(parts) + "\n}")


def _findings(plan: Plan, urls: list[str], secrets: tuple[str, ...]) -> Iterator[Finding]:
    if folders := [p.name for p in plan.pip if p.kind in ("directory", "editable")]:
        message = f"The image lacks {', '.join(folders)}, which is a folder on this machine."
        hint = "Copy the folder in at the end of the recipe, and install it with `pip install --no-deps`."
        yield warning(Code.PYTHON_DEPENDENCY, message, hint)
    if local := [url for url in urls if url.removeprefix("git+").startswith("file:")]:
        message = f"A build cannot see this machine's files, and the recipe names {len(local)}: {local[0]}."
        hint = "Serve them over HTTP and export again, or mount their folder at the same path for the build."
        yield warning(Code.SOURCE_UNREACHABLE, message, hint)
    if built := [p.name for p in plan.pip if p.kind in ("sdist", "git")]:
        hint = "If that needs a C compiler, add `cxx-compiler` to dependencies.conda."
        yield note(
            f"The image's build makes {', '.join(built)} from source, with tools that are not locked.", hint
        )
    if secrets:
        message = (
            f"The recipe holds no password or token. Its build needs these secrets: {', '.join(secrets)}."
        )
        yield note(message, "The top of the recipe says how to give them.")
