"""Parse one conda or pip requirement."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from conda_gpuenv.spec.problems import BadValue, quoted

# MatchSpec takes "numpy pandas" for one package, and silently drops "[extra]" and "(>=1)".
_MISREAD = re.compile(r"^[\w.+-]+(?:\s+[a-zA-Z]|\s*\([<>=!~])|\[[^=]*$")
_URL = re.compile(r"[a-z][a-z0-9+]*://\S+|file:\S+", re.I)
PACKAGE_NAME = re.compile(r"[a-z0-9](?:[\w.-]*[a-z0-9])?", re.ASCII | re.I)
GIT_URL = re.compile(r"git\+(?P<url>\w+://[^/\s]*/[^@#\s]*)(?:@(?P<ref>[^#\s]+))?")
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".conda")


@dataclass(frozen=True)
class CondaRequirement:
    name: str
    version: str = ""
    build: str = ""
    channel: str = ""
    options: str = ""  # what stood in square brackets


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def is_path(text: str) -> bool:
    """Whether a pip requirement names a local file or folder."""
    if is_url(text) or re.match(r"[\w.\[\], -]+@|[^;]*[<>=]=", text):
        return False
    return bool(re.match(r"[.~]|[^;]*[/\\]", text)) or text.lower().endswith(_ARCHIVES)


def with_short_editable(text: str) -> str:
    """Spell every form of pip's --editable as "-e PATH"."""
    return re.sub(r"^(?:-e|--editable)[ =]\s*", "-e ", text)


def path_from(folder: Path, path: Path) -> str:
    """`path` as a spec in `folder` names it, so that it stays true in another checkout."""
    if path.drive != folder.absolute().drive:
        return str(path)
    relative = Path(os.path.relpath(path, folder)).as_posix()
    return relative if re.match(r"\.\.?(/|$)", relative) else f"./{relative}"


def parse_conda(text: str) -> CondaRequirement:
    """Parse a match spec or a package's URL. Raises BadValue."""
    from conda.exceptions import CondaError
    from conda.models.match_spec import MatchSpec

    if is_url(text) and text.partition("#")[0].endswith(_ARCHIVES):
        channel, _, filename = text.partition("#")[0].rpartition("/")
        if parts := re.fullmatch(r"(.+)-([^-]+)-([^-]+?)\.(?:conda|tar\.bz2)", filename):
            return CondaRequirement(parts[1], f"=={parts[2]}", parts[3], channel.rpartition("/")[0])
    cure = 'Write one package as conda does: "pandas", "numpy>=1.26" or "conda-forge::scipy=1.13".'
    problem = BadValue(f"{quoted(text)} is not a conda requirement", cure)
    # MatchSpec would resolve the channel, and lose its credentials and the case of a ${NAME}.
    channel, _, package = text.strip().rpartition("::")
    try:
        spec = MatchSpec(package)
    except (CondaError, RecursionError):
        raise problem from None
    name, version, build = (str(spec.get_raw_value(key) or "") for key in ("name", "version", "build"))
    options = package.partition("[")[2].removesuffix("]")
    if not name or "*" in name or _MISREAD.search(package):
        raise problem
    # Put back the signs that MatchSpec rewrites: to a spec, a bare version is a series.
    if version.endswith(".*") and "*" not in package:
        version = f"={version.removesuffix('.*')}"
    elif "==" in package and version[:1].isdigit():
        version = f"=={version}"
    return CondaRequirement(name, version, build, channel, options)


def parse_pip(text: str) -> Requirement | None:
    """The requirement, or None for a bare URL, a path or an editable project."""
    if text.startswith("-e ") or is_url(text) or is_path(text):
        split_marker(text)
        return None
    if text.startswith("-"):
        cure = "Index options go under [sources]. `conda gpuenv init --from` converts a requirements file."
        raise BadValue(f"{quoted(text)} is an option, not a requirement", cure)
    try:
        return Requirement(text)
    except (InvalidRequirement, RecursionError):
        cure = 'Write one package as pip does: "requests", "numpy==1.26.4" or "name @ git+URL".'
        raise BadValue(f"{quoted(text)} is not a pip requirement", cure) from None


def split_marker(line: str) -> tuple[str, Marker | None]:
    """Split a path, a URL or a requirement from its marker. Raises BadValue."""
    parts = re.fullmatch(
        r"""(.*?)\s*;\s*([(\s]*(?:["']|(?:python|os|sys|platform|implementation)_).*)""", line
    )
    try:
        return (parts[1], Marker(parts[2])) if parts else (line, None)
    except (ValueError, RecursionError):
        cure = "Write it as in \"sys_platform == 'linux'\"."
        raise BadValue(f"{quoted(line)} does not end in an environment marker", cure) from None


def with_marker(line: str, marker: Marker | None) -> str:
    """`line`, which has no marker yet. The space keeps the semicolon out of a URL."""
    return f"{line} ; {marker}" if marker else line


def with_commit(line: str, commit: str) -> str:
    return GIT_URL.sub(lambda found: f"git+{found['url']}@{commit}", line, count=1)


def parse_limit(text: str) -> str:
    """Check a constraint or an override, and return it. Raises BadValue."""
    requirement = parse_pip(text)
    if requirement is None or requirement.url:
        cure = 'Write a name and versions, as in "numpy<2". List a URL or a path as a requirement.'
        raise BadValue(f"{quoted(text)} is not a limit on a version", cure)
    return text


def hash_key(requirement: Requirement) -> str:
    """The key of the requirement's hashes in a Spec."""
    return f"{canonicalize_name(requirement.name)}{requirement.specifier}"


def pip_name(text: str) -> str:
    """The canonical name, or `text` itself where it gives none."""
    requirement = parse_pip(text)
    return canonicalize_name(requirement.name) if requirement else text


def project_path(line: str) -> str | None:
    """The path in a pip requirement, without extras and marker. None if it names no local file or folder."""
    project = split_marker(line)[0].removeprefix("-e ")
    is_local = is_path(project) or (line.startswith("-e ") and not re.search("[:@]", project))
    return re.sub(r"\[[^/]*\]$", "", project) if is_local and not project.startswith("${") else None


def with_path(line: str, path: str) -> str:
    """A pip requirement for a local file or folder, with `path` in place of its own."""
    flag = "-e " if line.startswith("-e ") else ""
    return flag + path + line.removeprefix(flag).removeprefix(project_path(line) or "")
