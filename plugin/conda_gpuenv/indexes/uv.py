"""Running uv with the user's pip settings, which it does not read by itself."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from conda_gpuenv.credentials import redact
from conda_gpuenv.indexes.network import (
    Network,
    linux_bundle,
    tries_in_silence,
    unreachable,
    with_credentials,
)
from conda_gpuenv.indexes.settings import IndexSettings
from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.processes import Finished, run

TOOL_SECONDS = 6 * 3600  # it may unpack gigabytes onto a network disk
_SYSTEM_CERTIFICATES = ("UV_NATIVE_TLS", "UV_SYSTEM_CERTS")  # the old name and the new
# The user's other uv settings would change what is planned or installed.
_KEPT = ("UV_CACHE_DIR", "UV_LINK_MODE", *_SYSTEM_CERTIFICATES, "UV_CONCURRENT_")
_FILE_URL = re.compile(r"(?<![\w+])https?://\S+\.(?:whl|zip|tar\.\w+)\b[^\s#;]*(?![^\n]*;)")  # with no marker
_answering: set[str] = set()


def run_uv(
    arguments: Sequence[str],
    settings: IndexSettings,
    *,
    stdin: str = "",
    cwd: Path | None = None,
    environ: Mapping[str, str] = os.environ,
    seconds: float = TOOL_SECONDS,
) -> Finished:
    """Run a `uv pip` command. The indexes go by environment, to keep passwords off the process list."""
    _require_answers(settings, stdin)
    settings = settings.with_urls(with_credentials)
    options = ["--no-config", "--no-progress", "--no-python-downloads", "--color=never"]
    if settings.offline:
        options.append("--offline")
    if not settings.indexes and "uninstall" not in arguments:
        options.append("--no-index")
    options += [f"--allow-insecure-host={host}" for host in settings.trusted_hosts]
    given = {
        "UV_DEFAULT_INDEX": settings.index_url,
        "UV_INDEX": " ".join(settings.extra_index_urls),
        "UV_FIND_LINKS": ",".join(settings.find_links),
        "UV_INDEX_STRATEGY": "unsafe-best-match",  # as pip does
        "UV_HTTP_TIMEOUT": str(max(1, round(settings.timeout))),
        "UV_HTTP_RETRIES": str(settings.retries),
        **git_time_limits(settings),
        "SSL_CERT_FILE": settings.cert or os.environ.get("REQUESTS_CA_BUNDLE"),
        "SSL_CLIENT_CERT": settings.client_cert,
        "HTTP_PROXY": settings.proxy,
        "HTTPS_PROXY": settings.proxy,
    }
    inherited = {k: v for k, v in environ.items() if not k.startswith("UV_") or k.startswith(_KEPT)}
    # uv takes the system's certificates in place of its own, and a bare container has none.
    has_certificates = sys.platform != "linux" or linux_bundle()
    if has_certificates and inherited.keys().isdisjoint(_SYSTEM_CERTIFICATES):
        inherited |= dict.fromkeys(_SYSTEM_CERTIFICATES, "true")
    chosen = {name: value for name, value in given.items() if value}
    command = [_find_uv(), *arguments, *options]
    done = run(command, seconds=seconds, environ=inherited | chosen, stdin=stdin, cwd=cwd)
    if done.returncode and "due to network timeout" in done.stderr:  # uv blames the archive for that
        file = re.search(r"Failed to download (?:and build )?`(.*?)`", " ".join(done.stderr.split()))
        raise unreachable(file[1] if file else "A package", "the transfer stalled")
    return done


def git_time_limits(settings: IndexSettings) -> dict[str, str]:
    """Left to itself, git waits for a silent server for ever."""
    seconds = str(max(1, round(settings.timeout * tries_in_silence(settings.timeout))))
    limits = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": seconds}
    return {name: os.environ.get(name, value) for name, value in limits.items()}


def _require_answers(settings: IndexSettings, requirements: str) -> None:
    """Ask for the first byte of each file that is named by URL. uv would wait out a silence eight times."""
    for url in set() if settings.offline else set(map(redact, _FILE_URL.findall(requirements))) - _answering:
        Network(settings).get(url, {"Range": "bytes=0-0"}, accept=range(400, 600)).close()
        _answering.add(url)


def _find_uv() -> str:
    folders = [str(Path(sys.prefix, folder)) for folder in ("bin", "Scripts", "Library/bin")]
    if found := shutil.which("uv", path=os.pathsep.join([*folders, os.environ.get("PATH", "")])):
        return found
    raise Refusal.of(Code.USAGE, "uv is not installed beside the plugin.", "Run `conda install -n base uv`.")
