"""This very plugin as text, so that a recipe can carry it to an image that has only conda."""

from __future__ import annotations

import base64
import io
import tarfile
from importlib import metadata
from pathlib import Path

import conda_gpuenv

_LINE = 16_000  # few lines, each well within what Docker and Apptainer read


def _files() -> dict[str, bytes]:
    package, installed = Path(conda_gpuenv.__file__).parent, metadata.distribution("conda-gpuenv")
    paths = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    files = {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in paths}
    headers = ["Metadata-Version: 2.1", "Name: conda-gpuenv", f"Version: {conda_gpuenv.__version__}"]
    headers += [f"Requires-Dist: {requirement}" for requirement in installed.requires or ()]
    info = f"conda_gpuenv-{conda_gpuenv.__version__}.dist-info"
    files[f"{info}/METADATA"] = "\n".join(headers).encode()
    files[f"{info}/entry_points.txt"] = (installed.read_text("entry_points.txt") or "").encode()
    return files


def packed_plugin() -> list[str]:
    """Return the lines of a base64 .tar.xz, which is the same for the same release."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:xz") as archive:
        for name, content in sorted(_files().items()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    text = base64.b64encode(stream.getvalue()).decode()
    return [text[start : start + _LINE] for start in range(0, len(text), _LINE)]
