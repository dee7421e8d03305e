"""Tell a file's kind and call its reader. Both `-f` and `init --from` come through here."""

from __future__ import annotations

import re
from pathlib import Path

from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.models.spec import ReadOptions
from conda_gpuenv.spec.documents import is_yaml, parse_toml, read_text
from conda_gpuenv.spec.problems import invalid
from conda_gpuenv.spec.readers.conda_list import is_conda_list, read_conda_list
from conda_gpuenv.spec.readers.environment_file import read_environment_file
from conda_gpuenv.spec.readers.file_contents import FileContents
from conda_gpuenv.spec.readers.pip_files import read_requirements_file
from conda_gpuenv.spec.readers.pyproject import read_pyproject
from conda_gpuenv.spec.schema import validate

KINDS = "Give a requirements.txt, a pyproject.toml, an environment.yml or a spec."
_TOML_LINE = re.compile(r"""^[ \t]*(?:\[[\w."' -]+\]|[\w.-]+[ \t]*=[ \t]*["'\[{]|python += )""", re.M)
_UNREADABLE = ("pipfile", "pixi.toml", "poetry.lock", "uv.lock")


def read_contents(
    text: str, path: Path, options: ReadOptions, *, allow_reserved: bool = False
) -> FileContents:
    """Raises Refusal for a fault in the file as a whole. A bad entry is returned as an error."""
    suffix = path.suffix.lower()
    if path.name.lower() in _UNREADABLE:
        raise invalid(path, "this kind of file cannot be read", f"{KINDS} Or give the project's folder.")
    if path.name.lower() in ("setup.py", "setup.cfg"):
        beside = path.with_name("pyproject.toml")
        document = parse_toml(read_text(beside), beside) if beside.is_file() else {}
        return read_pyproject({"build-system": {}} | document, path, options, allow_reserved=allow_reserved)
    if is_yaml(text, path):
        contents = read_environment_file(text, path, allow_reserved=allow_reserved)
    elif suffix == ".toml" or _TOML_LINE.search(text):
        document = parse_toml(text, path)
        if path.name.lower() == "pyproject.toml" or isinstance(document.get("project"), dict):
            return read_pyproject(document, path, options, allow_reserved=allow_reserved)
        contents = FileContents("spec", validate(document, path), is_ours=True)
    elif is_conda_list(text):
        contents = read_conda_list(text, path)
    else:
        contents = read_requirements_file(text, path)
    require_no_extras(options, path)
    return contents


def require_no_extras(options: ReadOptions, file: object) -> None:
    if options.extras or options.groups:
        message = f"{file} has no extras or groups: only a pyproject.toml has."
        raise Refusal.of(Code.USAGE, message, "Leave out --extra and --group, or add a package with --with.")
