"""A folder's own folders and limits count as if the spec had listed them."""

from pathlib import Path

import pytest

from support.fakes import put
from support.harness import contents
from support.sources import add_setuptools, setup_py
from support.workspace import names, said


def project(name, needs, rest=""):
    return f'[project]\nname = "{name}"\nversion = "1"\ndependencies = {needs}\n{rest}\n'


@pytest.mark.parametrize(
    ("top", "outer"),
    [
        ('sources.outer.path = "libs/outer"', 'sources.inner.path = "../inner"'),
        ('workspace.members = ["libs/*"]\nsources.outer.workspace = true', "sources.inner.workspace = true"),
        ('workspace.members = ["libs/*"]\nsources = {outer.workspace = true, inner.workspace = true}', ""),
    ],
)
def test_an_indexs_namesake_does_not_replace_the_source_of_a_folders_dependency(workspace, top, outer):
    workspace.wheel("inner", "9")
    put(Path(), {"pyproject.toml": project("top", ["outer"], f"[tool.uv]\n{top}")})
    put(Path("libs/outer"), {"pyproject.toml": project("outer", ["inner"], f"[tool.uv]\n{outer}")})
    put(Path("libs/inner"), {"pyproject.toml": project("inner", [])})
    (plan,) = workspace.ok("plan", "-f", "pyproject.toml", "--cpu")["plans"]
    assert names(plan, "pip").keys() == {"inner", "outer"} and names(plan)["inner"] != "9"


def test_planning_leaves_nothing_in_a_folder_that_another_requires(workspace):
    add_setuptools(workspace)
    workspace.wheel("aa", "1")
    inner = Path("inner").absolute()
    put(inner, {"setup.py": setup_py("inner", install_requires=["aa"]), "inner.py": ""})
    put(Path("outer"), {"pyproject.toml": project("outer", [f"inner @ {inner.as_uri()}"])})
    before = contents(inner)
    assert "aa" in names(workspace.plan('dependencies.pip = ["./outer"]', ["--cpu"]))
    assert contents(inner) == before


def test_the_limit_on_python_holds_for_a_folder_that_is_named_by_url(workspace):
    put(Path("lab"), {"pyproject.toml": project("lab", [], 'requires-python = "<3.13"')})
    workspace.channel.add("python", "3.13.0", {"bin/python": "#!/bin/sh"})
    spec = workspace.spec(f'python = "3.13"\ndependencies.pip = ["lab @ {Path("lab").absolute().as_uri()}"]')
    assert "needs Python <3.13" in said(workspace.run("plan", "-f", spec, "--cpu"))
