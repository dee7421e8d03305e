"""Run `create --lock` in an image's build stage: python -m THIS SECRETS LOCK PREFIX CHANNEL...

It starts on a bare conda, so it imports none of the plugin's dependencies before it has installed them.
"""

from __future__ import annotations

import os
import shutil
import ssl
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from conda_gpuenv.credentials import conceal, reveal

NETRC, CERTIFICATES = "netrc", "certificates"
TARGET = "image"  # the lock's only one
_CONDA = ("conda>=25.7", "conda-libmamba-solver>=25.4")
CONDA_NAMES = {"isal": "python-isal"}


def _use_secrets(folder: Path, home: Path) -> None:
    """Hand each build secret to the tools in the way that they look for it."""
    for path in filter(Path.is_file, folder.glob("*")):
        if path.name == NETRC:
            (home / ".netrc").symlink_to(path)
        elif path.name == CERTIFICATES:
            usual, bundle = ssl.get_default_verify_paths().cafile, home / "certificates.pem"
            bundle.write_bytes(b"\n".join(Path(file).read_bytes() for file in (usual, path) if file))
            os.environ.update(dict.fromkeys(("CONDA_SSL_VERIFY", "PIP_CERT", "GIT_SSL_CAINFO"), str(bundle)))
        else:
            os.environ[path.name] = path.read_text().strip()


def _is_met(requirement: Requirement) -> bool:
    try:
        return requirement.specifier.contains(metadata.version(requirement.name), prereleases=True)
    except metadata.PackageNotFoundError:  # conda's uv is a program alone
        return bool(shutil.which(requirement.name, path=Path(sys.executable).parent))


def _lacking() -> list[str]:
    """The plugin's dependencies that this conda lacks, as conda-forge names them."""
    wanted = map(Requirement, [*_CONDA, *(metadata.requires("conda-gpuenv") or ())])
    return [
        f"{CONDA_NAMES.get(each.name, each.name)}{each.specifier}"
        for each in wanted
        if (each.marker is None or each.marker.evaluate()) and not _is_met(each)
    ]


def main(secrets: str, lock: str, prefix: str, *channels: str) -> int:
    _use_secrets(Path(secrets), Path(lock).parent)
    conda = [sys.executable, "-m", "conda"]
    if lacking := _lacking():
        named = [f"--channel={reveal(conceal(channel))}" for channel in channels]
        install = ["install", "--yes", "--quiet", "--prefix", sys.prefix, "--override-channels", *named]
        if status := subprocess.call([*conda, *install, *lacking]):
            return status
    create = ["create", "--yes", "--lock", lock, "--target", TARGET, "--prefix", prefix]
    return subprocess.call([*conda, "gpuenv", *create])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
