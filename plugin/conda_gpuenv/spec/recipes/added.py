"""The list that `recipe add` and `recipe remove` keep in our config folder."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from conda_gpuenv.models.findings import Code, Refusal
from conda_gpuenv.spec.documents import parse_toml, read_text
from conda_gpuenv.storage import config_dir, refuse_newer_format, write_users_file

FORMAT = 1


def _path() -> Path:
    return config_dir() / "recipe-sources.toml"


def added_sources() -> list[str]:
    path = _path()
    if not path.is_file():
        return []
    data = parse_toml(read_text(path), path)
    refuse_newer_format(data, FORMAT, path)
    sources = data.get("sources")
    if not isinstance(sources, list) or not all(isinstance(source, str) for source in sources):
        hint = "Delete it, then add the sources again with `conda gpuenv recipe add`."
        raise Refusal.of(Code.INVALID_FILE, f"{path} is damaged: `sources` is not a list of text.", hint)
    return sources


def save_sources(sources: Iterable[str]) -> None:
    import tomli_w

    path = _path()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_users_file(path, tomli_w.dumps({"format": FORMAT, "sources": list(sources)}))
    path.chmod(0o600)  # a URL may hold a password
