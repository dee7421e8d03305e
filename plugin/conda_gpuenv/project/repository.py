"""What git knows of a project, and of the repositories that it needs."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

from conda_gpuenv.indexes.network import with_credentials
from conda_gpuenv.logs import excerpt
from conda_gpuenv.models.findings import Code, Finding, Refusal, note, redact, warning
from conda_gpuenv.models.spec import Inference, Spec
from conda_gpuenv.processes import git
from conda_gpuenv.project.outline import distribution_of
from conda_gpuenv.project.stated import host_of
from conda_gpuenv.project.tree import Tree
from conda_gpuenv.spec.requirements import GIT_URL, with_commit
from conda_gpuenv.storage import recall, remember

_LOCAL_SECONDS, _FETCH_SECONDS = 30, 600


def _asked(folder: Path, *arguments: str) -> str:
    """Empty without git, and outside a repository."""
    with suppress(Refusal, OSError):
        return git(*arguments, cwd=folder, seconds=_LOCAL_SECONDS).stdout.strip()
    return ""


def project_day(root: Path, files: list[str]) -> date | None:
    """The day of the last commit to its code or its dependency files. Its docs do not count."""
    with suppress(ValueError):
        paths = [f":(literal){file}" for file in files]
        return date.fromisoformat(_asked(root, "log", "-1", "--format=%cs", "--", "*.py", *paths))
    return None


def own_hosts(tree: Tree) -> set[str]:
    """Where the project and its submodules come from."""
    urls = [_asked(tree.root, "config", "remote.origin.url"), *_submodules(tree, "url")]
    return {host_of(url) or "" for url in urls if url}


def _submodules(tree: Tree, key: str) -> list[str]:
    return re.findall(rf"^\s*{key}\s*=\s*(.*\S)", tree.text(".gitmodules"), re.M)


def missing_submodules(tree: Tree) -> list[str]:
    """Those for the docs or the tests do not count."""
    paths = [path for path in _submodules(tree, "path") if not re.match(r"(?:docs?|tests?|contrib)/", path)]
    return [path for path in paths if (tree.root / path).is_dir() and not any((tree.root / path).iterdir())]


def check_out_submodules(folder: Path) -> Iterator[Finding]:
    """Each at the commit that the project records. One that is there already is left as it is."""
    if not (folder / ".gitmodules").is_file():
        return
    # git bars a downloaded repository from naming one on this machine. A local one may.
    is_local = not host_of(_asked(folder, "config", "remote.origin.url"))
    for path in missing_submodules(Tree(folder)):
        command = ("submodule", "update", "--init", "--recursive", "--checkout", "--", path)
        done = git(*command, cwd=folder, seconds=_FETCH_SECONDS, local_urls=is_local)
        if done.returncode:
            message = f"The submodule {path} cannot be checked out:\n{excerpt(redact(done.stderr))}"
            yield warning(
                Code.SOURCE_UNREACHABLE, message, "Put its code there, then run `conda gpuenv update`."
            )
        else:
            yield note(f"Checked out the submodule {path}.")


def with_commits_of(spec: Spec, day: date, *, offline: bool) -> Spec:
    """Hold each git requirement that follows a branch to that branch's commit of the day."""
    lines, inferred = [], list(spec.inferred)
    for line in spec.pip:
        found = GIT_URL.search(line)
        commit = found and _commit_of(found["url"], found["ref"] or "", day, offline=offline)
        lines.append(with_commit(line, commit) if commit else line)
        if commit:
            inferred = [
                replace(each, requirement=lines[-1]) if each.requirement == line else each
                for each in inferred
            ]
            reason = f"Its commit {commit[:10]} is that of {day}, the project's day."
            inferred.append(Inference(distribution_of(line) or redact(line), reason, Path(spec.file).name))
    return replace(spec, pip=tuple(lines), inferred=tuple(inferred))


def _commit_of(url: str, ref: str, day: date, *, offline: bool) -> str:
    """Empty for a tag or a commit, and where the repository cannot be read: the plan then says why."""
    key = (url, ref, day.isoformat())
    known: str | None = recall("commits", key)
    if known is not None or re.fullmatch(r"[0-9a-f]{7,64}", ref) or (offline and not url.startswith("file:")):
        return known or ""
    with (
        tempfile.TemporaryDirectory(prefix="gpuenv-", ignore_cleanup_errors=True) as scratch,
        suppress(Refusal),
    ):
        remote = with_credentials(f"git+{url}").removeprefix("git+")
        git("init", "--quiet", "--bare", cwd=scratch, seconds=_LOCAL_SECONDS)
        # By a setting, since git would write a remote's URL, with its password, into the repository.
        settings = {"remote.origin.url": remote, "remote.origin.promisor": "true"}
        branch = f"refs/heads/{ref}" if ref else "HEAD"
        fetch = (
            "fetch",
            "--quiet",
            "--no-write-fetch-head",
            "--no-tags",
            "--filter=tree:0",
            "origin",
            f"{branch}:refs/day",
        )
        done = git(*fetch, cwd=scratch, seconds=_FETCH_SECONDS, settings=settings)
        if done.returncode == 0:
            commit = _asked(
                Path(scratch), "rev-list", "-1", "--first-parent", f"--before={day}T23:59:59Z", "refs/day"
            )
            if day < date.today():
                remember("commits", key, commit)
            return commit
    return ""
