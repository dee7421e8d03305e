"""`undo` takes back one step at a time, and never the user's own work."""

from pathlib import Path

import pytest

from support.harness import contents
from support.workspace import names, own, said


@pytest.fixture
def workspace(workspace):
    for name in ("aa", "bb", "cc"):
        workspace.wheel(name, "1")
    workspace.python_package("table", "1.0")
    return workspace


def test_each_step_comes_back_in_the_environment_the_spec_and_the_lock(workspace):
    def state():
        versions = workspace.output(
            "import importlib.metadata as m; print(sorted((d.name, d.version) for d in m.distributions()))"
        )
        return versions, Path("spec.toml").read_bytes(), Path("spec.lock").read_bytes()

    Path("spec.toml").write_text('# mine\ndependencies.pip = ["aa", "bb"]\n', "utf-16", newline="\r\n")
    workspace.ok("lock", "-f", "spec.toml", "--cpu")
    assert workspace.from_lock()["ready"] is True
    workspace.wheel("aa", "2")
    workspace.wheel("bb", "2")
    states = []
    for command in ("update -P aa", "add table", "remove bb"):
        states.append(state())
        assert names(own(workspace, *command.split())["plans"][0]).get("bb", "1") == "1"
    assert len({*states, state()}) == 4
    before = contents(workspace.prefix), state()
    assert own(workspace, "undo", "--dry-run")["undone"] == "remove"
    assert (contents(workspace.prefix), state()) == before
    while states:
        own(workspace, "undo")
        assert state() == states.pop()
    assert "no change to undo" in said(workspace.run("undo", "-p", workspace.prefix, "-y"))
    assert own(workspace, "update")["changes"] == []


def test_the_users_own_edits_stay(workspace):
    workspace.create('dependencies.pip = ["aa"]', ["--cpu"])
    own(workspace, "add", "--pip", "bb")
    edited = workspace.spec('dependencies.pip = ["aa", "bb", "cc"]').read_text()
    own(workspace, "update")
    answer = own(workspace, "undo")
    assert "cc" not in names(answer["plans"][0]) and "Your files are kept" in said(answer)
    assert "has changed since the last add" in said(workspace.run("undo", "-p", workspace.prefix, "-y"))
    assert Path("spec.toml").read_text() == edited


def test_a_step_holds_no_password(workspace, serve):
    url = serve(workspace.index.folder).url.replace("://", "://me:hunter2secret@")
    text = f'dependencies.pip = ["aa", "bb"]\nsources.index-url = "{url}"\n'
    workspace.create(text, ["--cpu"])
    own(workspace, "remove", "bb")
    assert b"hunter2" not in b"".join(filter(None, contents(workspace.prefix / "etc/gpuenv").values()))
    own(workspace, "undo")
    assert Path("spec.toml").read_text() == text


def test_ready_is_true_only_after_a_check_whose_imports_passed(workspace):
    workspace.index.add("bad", "1", {"bad.py": "raise ImportError('no')"})
    workspace.spec('dependencies.pip = ["aa"]')
    assert own(workspace, "create", "-f", "spec.toml", "--cpu", "--no-check")["ready"] is False
    steps = ("update", "add --pip bad", "update", "remove bad --dry-run", "remove bad")
    assert [own(workspace, *step.split())["ready"] for step in steps] == [True, False, False, False, True]
