"""The steps that install a plan in a container image. Both kinds of recipe hold the same ones.

A recipe carries a lock and this plugin, and runs `create --lock`: an image is installed like any environment.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from conda_gpuenv.catalog.system import compiler_package, system_needs
from conda_gpuenv.credentials import MASK, UnsetVariable, conceal, redact, reveal
from conda_gpuenv.export import image_build
from conda_gpuenv.export.packed_plugin import packed_plugin
from conda_gpuenv.indexes.network import Network, local_path
from conda_gpuenv.indexes.vendors import locked_file_url
from conda_gpuenv.install.fetch.channels import check_locked_channels, package_url
from conda_gpuenv.lockfile import lock_text, make_lock
from conda_gpuenv.models.findings import Code, Finding, Refusal, note, warning
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.models.spec import SourceSettings, Spec

PREFIX = "/opt/env"
ACTIVATE = f"{PREFIX}/etc/gpuenv/activate.sh"
# The first has conda, and is left behind. The second has bash and a glibc that is new enough for any plan.
BUILD_IMAGE, BASE_IMAGE = "condaforge/miniforge3:latest", "debian:stable-slim"
OPTIONAL_SECRETS = (image_build.NETRC, image_build.CERTIFICATES)
INSTALL_COMPILER = (
    f"[ -e {PREFIX}/bin/gcc ] || command -v gcc >/dev/null || {{ apt-get update && "
    "apt-get install --yes --no-install-recommends g++ make && rm -r /var/lib/apt/lists/*; }"
)
_PIECE_BYTES = 60_000  # Apptainer reads no section of 65,536 bytes
_MISSING = "The build secret {} is missing. The top of the recipe says how to give it."


@dataclass(frozen=True)
class Steps:
    pieces: tuple[str, ...]  # of one script for sh, each made of whole commands
    secrets: tuple[str, ...]  # the names of those that the build needs
    needs_compiler: bool  # in the final stage
    findings: tuple[Finding, ...]


class _PublicUrls:
    """Gives each URL with a variable in the place of a literal token, and notes which need a login."""

    def __init__(self) -> None:
        self.urls: list[str] = []
        self._needs_login = False

    def __call__(self, url: str) -> str:
        with suppress(UnsetVariable):
            opened = reveal(url)
            if "@" in _authority(opened) and "@" not in _authority(url) and not url.startswith("${"):
                self._needs_login = True
            if "${" not in url:
                url = redact(re.sub(r"/t/[\w-]{8,}(?=/)", "/t/${CONDA_TOKEN}", opened))
        masked = rf"([\w-]+)={re.escape(MASK)}"
        self.urls.append(
            re.sub(masked, lambda key: f"{key[1]}=${{URL_{key[1].upper().replace('-', '_')}}}", url)
        )
        return self.urls[-1]

    @property
    def secrets(self) -> tuple[str, ...]:
        variables = sorted(set(re.findall(r"\$\{(\w+)\}", " ".join(self.urls))))
        return (*variables, *([image_build.NETRC] if self._needs_login else []))


def _authority(url: str) -> str:
    return url.partition("://")[2].partition("/")[0]


def steps(plan: Plan, network: Network) -> Steps:
    """Raises Refusal unless the plan is for Linux."""
    if not plan.target.platform.startswith("linux"):
        message = f"A container runs Linux, and this plan is for {plan.target.platform}."
        raise Refusal.of(
            Code.USAGE, message, "Name a Linux target with --target, or add --platform linux-64."
        )
    check_locked_channels(plan.conda)
    public = _PublicUrls()
    # The build has none of this user's settings, so the lock names the mirrors itself.
    conda = tuple(
        replace(p, channel=public(package_url(p).rpartition("/")[0]).rpartition("/")[0]) for p in plan.conda
    )
    pip = tuple(
        replace(p, url=public(p.url)) if p.origin == "url" else p for p in plan.pip if not p.is_folder
    )
    locked = replace(plan, conda=conda, pip=pip)
    lock = make_lock(
        Spec(sources=_sources(locked, network, public)), {image_build.TARGET: locked}, cpu=not plan.cuda
    )
    # Apptainer takes two braces for the start of a build argument. They occur only within strings.
    text = re.sub(r"(?<=\{)\{", r"\\u007b", lock_text(lock, Path()))

    names = {package.name for package in plan.conda}
    needs_compiler = compiler_package(plan.target.platform) not in names and any(
        system_needs(package.name, package.version, names, tuple).compiles for package in pip
    )
    compiles = needs_compiler or any(package.kind != "wheel" for package in pip)
    pieces = (
        "set -eu\nfolder=$(mktemp -d)\n",
        *_appending("image.lock", text.rstrip("\n").split("\n")),
        *_appending("conda-gpuenv.tar.xz.base64", packed_plugin()),
        _installing(locked, public.secrets, compiles=compiles, no_index=not network.settings.indexes),
    )
    return Steps(pieces, public.secrets, needs_compiler, tuple(_findings(plan, public)))


def _sources(plan: Plan, network: Network, public: _PublicUrls) -> SourceSettings:
    """The indexes and mirrors from which the plan's files come, and the tools that its builds require."""
    settings, vendors = network.settings, {package.origin.partition("/")[0] for package in plan.pip}
    mirrors = {key: public(conceal(url)) for key, url in settings.vendor_mirrors.items() if key in vendors}
    if not any(package.origin == "index" or package.kind != "wheel" for package in plan.pip):
        return SourceSettings(vendor_mirrors=mirrors)
    listed = (package for package in plan.pip if package.origin == "index")
    uses_disk = any(
        local_path(p.url or locked_file_url(network, p.name, p.filename, p.origin)) for p in listed
    )

    def reachable(urls: Sequence[str]) -> tuple[str, ...]:
        return tuple(public(url) for url in urls if uses_disk or not local_path(url))

    return SourceSettings(
        index_url=settings.index_url and public(settings.index_url),
        extra_index_urls=reachable(settings.extra_index_urls),
        find_links=reachable(settings.find_links),
        vendor_mirrors=mirrors,
    )


def _appending(file: str, lines: Sequence[str]) -> Iterator[str]:
    """Yield the commands that write `lines`. No line of TOML or base64 can end one, or start a section."""
    groups: list[list[str]] = [[]]
    size = 0
    for line in lines:
        length = len(line.encode()) + 1
        if length > _PIECE_BYTES:
            message = f"A recipe cannot hold a line of {length:,} bytes: {line[:40]}…"
            raise Refusal.of(Code.INVALID_SPEC, message, f"Keep each value under {_PIECE_BYTES:,} bytes.")
        if size + length > _PIECE_BYTES:
            groups.append([])
            size = 0
        groups[-1].append(f"{line}\n")
        size += length
    for group in groups:
        yield f"""cat >>"$folder/{file}" <<'END_OF_FILE'\n{"".join(group)}END_OF_FILE\n"""


def _installing(plan: Plan, secrets: Sequence[str], *, compiles: bool, no_index: bool) -> str:
    channels = list(dict.fromkeys(package.channel for package in plan.conda))
    if not any(channel.endswith("/conda-forge") for channel in channels):
        channels.append("conda-forge")  # for the plugin's own dependencies
    has_own_compiler = any(package.name == "gcc" for package in plan.conda)
    lines = [
        *(
            f'[ -f /run/secrets/{name} ] || {{ echo "{_MISSING.format(name)}" >&2; exit 1; }}'
            for name in secrets
        ),
        *([INSTALL_COMPILER] if compiles and not has_own_compiler else []),
        *(["export PIP_NO_INDEX=1"] if no_index else []),
        "rm -f /opt/conda/.condarc # its channels would be tried before the lock's mirrors",
        'export PATH="/opt/conda/bin:$PATH" HOME="$folder" PYTHONPATH="$folder/plugin"',
        'base64 -d "$folder/conda-gpuenv.tar.xz.base64" >"$folder/plugin.tar.xz"',
        'python -m tarfile --extract "$folder/plugin.tar.xz" "$folder/plugin"',
        f'python -m {image_build.__name__} /run/secrets "$folder/image.lock" {PREFIX} {shlex.join(channels)}',
        f"cat >{ACTIVATE} <<'END_OF_FILE'",
        f'export CONDA_PREFIX={PREFIX} PATH="{PREFIX}/bin:$PATH"',
        f"for _gpuenv_script in {PREFIX}/etc/conda/activate.d/*.sh; do",
        '  . "$_gpuenv_script"',
        "done",
        "unset _gpuenv_script",
        "END_OF_FILE",
        'rm -r "$folder"',
    ]
    return "\n".join(lines) + "\n"


def _findings(plan: Plan, public: _PublicUrls) -> Iterator[Finding]:
    if folders := [p.name for p in plan.pip if p.is_folder]:
        message = f"The image lacks {', '.join(folders)}, which is a folder on this machine."
        hint = "Copy the folder in at the end of the recipe, and install it with `pip install --no-deps`."
        yield warning(Code.PYTHON_DEPENDENCY, message, hint)
    if local := [url for url in public.urls if local_path(url.removeprefix("git+"))]:
        message = f"A build cannot see this machine's files, and the recipe names {local[0]}."
        hint = "Serve them over HTTP and export again, or mount their folder at the same path for the build."
        yield warning(Code.SOURCE_UNREACHABLE, message, hint)
    if secrets := ", ".join(public.secrets):
        message = f"The recipe holds no password or token. Its build needs these secrets: {secrets}."
        yield note(message, "The top of the recipe says how to give them.")
