"""What a change prints, and the commands in its hints."""

import os
from dataclasses import replace
from pathlib import Path

from conda_gpuenv import api
from conda_gpuenv.cli.plan_view import show_install
from conda_gpuenv.cli.terminal import Terminal
from conda_gpuenv.prefix.environment import InstalledPackage
from support.workspace import MODERN, PASCAL, said


def test_the_size_is_what_the_caches_and_the_environment_lack(workspace, serve, configure):
    def shown(*command):
        return workspace.text(*command, "-p", workspace.prefix, "--dry-run")[1].out

    for name, megabytes in (("aa", 3), ("bb", 2)):
        wheel = workspace.index.add(name, "1", {f"{name}.bin": os.urandom(megabytes * 10**6)})
    url = serve(wheel.parent.parent).url
    configure(PIP_INDEX_URL=url)
    workspace.ok("lock", "-f", workspace.spec('dependencies.pip = ["aa"]'), "--cpu")
    create = ("create", "--lock", "spec.lock", "--force")
    workspace.ok("clean", "--all")
    assert "To download: 3 MB." in shown(*create)
    workspace.ok(*create, "-p", workspace.prefix, "-y")
    assert "To download: nothing." in shown(*create)
    added = shown("add", "--pip", "bb")
    assert "To download: 2 MB." in added and "Plan for" not in added


def test_a_new_python_is_a_sentence_and_what_is_only_installed_again_one_line(workspace, capsys):
    names = [f"p{number}" for number in range(10)]
    for name in names:
        workspace.wheel(name, "1")
    made = api.create(api.Request(workspace.spec(f"dependencies.pip = {names}"), cpu=True), "env")
    result = api.update(api.Request(), "env")
    old = [InstalledPackage(name, "1", "pip", Path()) for name in names]
    python = InstalledPackage("python", "3.1.0", "conda", Path(), "0")
    todo = replace(
        result.changes, unlink=(python,), link=made.plan.conda, uninstall=old, install=made.plan.pip
    )
    show_install(Terminal(api.Settings()), replace(result, changes=todo))
    printed = capsys.readouterr().out
    assert printed.split("\n")[1].startswith("Python changes from 3.1 to 3.")
    assert "at the same version: p0, p1, p2, p3, p4 and 5 more." in printed and "p9" not in printed


def test_a_hint_names_a_command_that_takes_its_flag(workspace):
    workspace.torch("2.7.1", "12.6", ("60", *MODERN))
    workspace.torch("2.11.0", "13.0")
    workspace.spec("torch==2.11.0\n", "requirements.txt")
    assert "`conda gpuenv lock -f requirements.txt" in said(
        workspace.run("lock", "-f", "requirements.txt", *PASCAL)
    )
    workspace.spec("torch\n", "requirements.txt")
    workspace.ok("create", "-f", "requirements.txt", "-p", workspace.prefix, *PASCAL)
    refused = said(workspace.run("add", "torch==2.11.0", "-p", workspace.prefix, "-y"))
    assert "Give --adapt to `conda gpuenv update -p" in refused
