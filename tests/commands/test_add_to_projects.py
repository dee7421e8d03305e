"""`add` and `remove` in an environment that was made from a project's own file."""

from pathlib import Path

import pytest

from support.packages import make_wheel
from support.workspace import names, said

PROJECT = '# mine\n[project]\nname = "lab"\nversion = "1"\ndependencies = ["aa"]\n'


@pytest.fixture
def workspace(workspace):
    for name in ("aa", "bb", "opencv-python"):
        workspace.wheel(name, "1")
    workspace.python_package("table", "1.0")
    return workspace


def own(workspace, *command):
    return names(workspace.ok(*command, "-p", workspace.prefix, "-y")["plans"][0])


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pyproject.toml", PROJECT),
        ("requirements.txt", "aa # mine\n"),
        ("environment.yml", "dependencies:\n  - pip\n  - pip:\n    - aa # mine\n"),
    ],
)
def test_what_is_added_by_name_or_path_goes_again_by_name(workspace, file, text):
    wheel = make_wheel("wheels", "given", "1.0", {"given.py": ""})
    own(workspace, "create", "-f", workspace.spec(text, file), "--cpu")
    workspace.ok("lock", "-p", workspace.prefix)
    assert {"opencv-python", "given"} <= set(own(workspace, "add", "opencv", f"./wheels/{wheel.name}"))
    assert (
        "opencv-python" in Path(file).read_text() and "opencv" in Path(file).with_suffix(".lock").read_text()
    )
    workspace.ok("lock", "-f", file, "--check")
    assert {"opencv-python", "given"}.isdisjoint(own(workspace, "remove", "opencv", "given"))
    assert Path(file).read_text().startswith(text)


def test_a_group_is_made_installed_locked_and_emptied(workspace):
    workspace.ok("lock", "-f", workspace.spec(PROJECT, "pyproject.toml"), "--cpu")
    own(workspace, "create", "--lock", "pyproject.lock")
    assert "bb" in own(workspace, "add", "--dev", "bb") and "bb" in own(workspace, "update")
    assert "bb" not in own(workspace, "create", "--lock", "pyproject.lock", "--force", "--dry-run")
    assert "--group" in said(workspace.run("remove", "bb", "-p", workspace.prefix, "-y"))
    assert "bb" not in own(workspace, "remove", "--group", "dev", "bb")
    assert "table" in own(workspace, "add", f"{workspace.channel.url}::table")
    workspace.ok("lock", "-f", ".", "--check")


def test_the_python_flag_wins_over_a_spec_and_is_remembered(workspace):
    python = ".".join(workspace.plan("", ["--cpu"])["python"].split(".")[:2])
    own(workspace, "create", "-f", workspace.spec('python = "2.7"'), "--cpu", "--python", python)
    assert own(workspace, "add", "bb")["python"].startswith(python)
    assert not workspace.run("add", "python=3.1", "-p", workspace.prefix, "-y")["success"]
    assert 'python = "3.12"' in workspace.ok("init", "--recipe", "pytorch", "--python", "3.12", "-d")["spec"]
    project = workspace.spec(PROJECT + 'requires-python = "<3"\n', "pyproject.toml")
    assert not workspace.run("plan", "-f", project, "--cpu", "--python", python)["success"]
    assert "--python" in said(workspace.run("plan", "-f", "spec.toml", "--cpu", "--python", "new"))
