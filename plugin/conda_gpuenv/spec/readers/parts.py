"""The extras and dependency groups that a project offers, and its version."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from packaging.version import InvalidVersion, Version

from conda_gpuenv.models.spec import Spec
from conda_gpuenv.spec.documents import parse_toml, read_text
from conda_gpuenv.spec.readers.poetry import with_standard_tables
from conda_gpuenv.spec.toml_table import Table


def offered_parts(spec: Spec, text: str | None = None) -> tuple[list[str], list[str]]:
    """Return the names of the extras, and of the groups. `text` stands in for the file's content."""
    file = Path(spec.file)
    if spec.kind != "pyproject":  # it may be one of a folder's other files
        file, text = spec.folder / (spec.options.project_root or "") / "pyproject.toml", None
        if spec.options.project_root is None or not file.is_file():
            return [], []
    root = with_standard_tables(Table(parse_toml(read_text(file) if text is None else text, file), file))
    tool = root.table("tool")
    listings = root.table("project"), tool.table("setuptools").table("dynamic")
    extras = [name for table in listings for name in table.table("optional-dependencies")]
    return extras, [*root.table("dependency-groups"), *["dev"] * ("dev-dependencies" in tool.table("uv"))]


def project_version(spec: Spec) -> str | None:
    """The version that the project states in its pyproject.toml, normalised."""
    file = spec.folder / "pyproject.toml"
    root = Table(parse_toml(read_text(file), file) if file.is_file() else {}, file)
    with suppress(InvalidVersion):
        return str(
            Version(
                root.table("project").text("version") or root.table("tool").table("poetry").text("version")
            )
        )
    return None
