"""`why` and `clean`."""

import os
import shutil
from pathlib import Path

from support.workspace import MODERN, PASCAL, said


def reasons(answer, key):
    return {(reason["by"].rpartition("/")[2], reason["requirement"]) for reason in answer[key]}


def test_why_names_the_askers_the_limits_and_a_free_upgrade(workspace):
    workspace.wheel("app", "1", "mid[fast]")
    workspace.wheel("mid", "1", 'leaf<2; extra == "fast"', 'free<2; extra == "slow"', "free")
    for name in ("leaf", "free"):
        workspace.wheel(name, "1")
    workspace.create('dependencies.pip = ["app"]', ["--cpu"])
    for name in ("leaf", "free"):
        workspace.wheel(name, "2")
    leaf, free = (workspace.ok("why", name, "-p", workspace.prefix) for name in ("LEAF", "free"))
    assert reasons(leaf, "needed_by") == reasons(leaf, "held_by") == {("mid 1", "leaf<2")}
    assert leaf["needed_by"][0]["through"] == ["app 1", str(Path("spec.toml").absolute())]
    assert (leaf["upgrade"], free["upgrade"], free["held_by"]) == (None, "2", [])
    assert "--upgrade-package free` takes 2" in workspace.text("why", "free", "-p", workspace.prefix)[1].out
    assert "Did you mean 'leaf'" in said(workspace.run("why", "lead", "-p", workspace.prefix))


def test_why_says_that_the_card_holds_a_framework_and_crosses_from_pip_to_conda(workspace):
    workspace.torch("2.7.1", "12.6", ("60", *MODERN), requires=["table<2"])
    workspace.torch("2.11.0", "13.0")
    workspace.wheel("table", "1.0")
    workspace.python_package("table", "1.0")
    workspace.create('frameworks.torch = "*"\ndependencies.conda = ["table"]', PASCAL)
    torch = workspace.ok("why", "pytorch", "-p", workspace.prefix)
    assert [(r["version"], r["code"]) for r in torch["rejected"]] == [("2.11.0", "gpu-unsupported")]
    assert reasons(torch, "needed_by") == {("spec.toml", "torch")}
    table = workspace.ok("why", "table", "-p", workspace.prefix)
    assert reasons(table, "needed_by") == {("spec.toml", "table"), ("torch 2.7.1", "table<2")}


def test_clean_removes_what_no_environment_uses_and_nothing_of_the_users(workspace):
    def cached():
        return sorted(path.name.partition("-")[0] for path in cache.glob("wheels/*/*.whl"))

    cache = Path(os.environ["CONDA_GPUENV_CACHE_DIR"])
    for name in ("aa", "bb"):
        workspace.wheel(name, "1")
        workspace.ok("create", "-f", workspace.spec(f'dependencies.pip = ["{name}"]'), "--cpu", "-n", name)
    mine = workspace.sandbox.write(cache / "logs/mine.log", "mine")
    assert workspace.ok("clean")["removed"] == []
    shutil.rmtree(workspace.sandbox.folder / "envs/bb")
    assert workspace.ok("clean", "--dry-run")["bytes"] > 0 and cached() == ["aa", "bb"]
    workspace.ok("clean")
    assert cached() == ["aa"] and list(cache.glob("*/*.json"))
    workspace.ok("clean", "--all")
    assert [path for path in cache.glob("*/*") if path.is_file()] == [mine] and cached() == []
    workspace.sandbox.run(workspace.sandbox.folder / "envs/aa/bin/python", "-c", "import aa", check=True)
