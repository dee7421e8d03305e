"""An update never changes an environment that merely has the right name."""

import pytest

from support.sandbox import codes
from support.workspace import said


@pytest.fixture
def envs(workspace):
    """Two projects in folders of one name. The first has the environment `code`."""
    for name in ("aa", "bb"):
        workspace.wheel(name, "1")
        workspace.spec(f"{name}\n", f"{name}/code/requirements.txt")
    workspace.ok("create", "-f", "aa/code", "--cpu", "-y")
    workspace.ok("create", "-f", "bb/code", "--cpu", "-y", "-n", "second")
    return workspace.sandbox.folder / "envs"


def chosen(workspace, *flags):
    return workspace.ok("update", "--dry-run", *flags)["prefix"].rpartition("/")[2]


def test_it_goes_to_the_one_that_remembers_the_file_and_else_to_the_active_one(workspace, envs, configure):
    workspace.spec("bb\n", "third/code/requirements.txt")
    workspace.ok("lock", "-f", "bb/code", "--cpu")
    assert (
        chosen(workspace, "-f", "bb/code")
        == chosen(workspace, "--lock", "bb/code/requirements.lock")
        == "second"
    )
    refused = workspace.run("update", "-f", "third/code", "-y")
    assert codes(refused) == ["usage"] and "was made from" in said(refused)
    configure(CONDA_PREFIX=str(envs / "second"))
    assert chosen(workspace, "-f", "third/code") == "second"
    assert chosen(workspace, "-f", "aa/code") == "code"
    workspace.spec('dependencies.pip = ["bb"]', "code.toml")
    assert chosen(workspace, "--recipe", "./code.toml") == "second"


def test_of_two_that_remember_it_only_the_active_one_is_taken(workspace, envs, configure):
    workspace.ok("create", "-f", "bb/code", "--cpu", "-y", "-n", "twin")
    assert "not clear" in said(workspace.run("update", "-f", "bb/code", "-y"))
    configure(CONDA_PREFIX=str(envs / "twin"))
    assert chosen(workspace, "-f", "bb/code") == "twin"


def test_a_name_in_the_file_does_not_take_another_projects_environment(workspace, envs, configure):
    configure(CONDA_PREFIX=str(envs / "second"))
    workspace.spec('name = "code"\ndependencies.pip = ["bb"]')
    assert "not clear" in said(workspace.run("update", "-f", "spec.toml", "-y"))
    (envs / "code/etc/gpuenv/origin.json").unlink()
    assert chosen(workspace, "-f", "spec.toml") == "code"


def test_each_command_names_the_environment_first(workspace, envs):
    for command in (
        "update",
        "add aa",
        "remove bb",
        "undo",
        "doctor --fix",
        "create -f aa/code --cpu --force",
    ):
        printed = workspace.text(*command.split(), "-n", "second", "--dry-run")[1]
        assert printed.out.splitlines()[0] == f"Environment: {envs / 'second'}"
