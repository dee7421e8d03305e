"""`add` and `remove` change the spec, its locks and the environment, or none of them."""

import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

from conda_gpuenv import api
from conda_gpuenv.prefix.origin import SPEC_COPY
from support.harness import contents
from support.sandbox import codes
from support.workspace import AMPERE, names, said

SPEC = """\
# The lab's environment.
[frameworks]
paddle = "*"  # any

[dependencies]
pip = ["app"]
"""
TARGETS = '[targets.a]\ngpus = "8.6"\ndriver = "580"\n[targets.b]\ngpus = "6.1"\ndriver = "535"\n'
# Stops itself with a signal once the spec and the lock are written, just before the change is final.
STOPPED = """
import os, sys, time
from conda_gpuenv.cli import main
from conda_gpuenv.install.undo.journal import Journal
finalise = Journal.finalise
def stop(journal):
    Journal.finalise = finalise
    print("extra" in open("project/spec.toml").read(), flush=True)
    os.kill(os.getpid(), int(sys.argv[1]))
    time.sleep(60)
Journal.finalise = stop
sys.exit(main(sys.argv[2:]))
"""


@pytest.fixture
def workspace(workspace):
    workspace.cuda_11().paddle()
    workspace.wheel("app", "1.0")
    workspace.wheel("extra", "1.0")
    return workspace


def run(workspace, *words):
    return workspace.run(*words, "-p", workspace.prefix, "-y")


def edits(workspace, *words):
    answer = run(workspace, *words)
    assert answer["success"], said(answer)
    return [(edit["action"], edit["key"].split(".")[-1], edit["value"]) for edit in answer["edits"]]


def make_project(workspace):
    spec = workspace.spec(SPEC + TARGETS, "project/spec.toml")
    workspace.ok("lock", "-f", spec)
    workspace.ok("create", "-f", spec, "-p", workspace.prefix, "--target", "a")
    return spec


def test_add_and_remove_change_the_spec_the_lock_and_the_environment(workspace):
    spec = make_project(workspace)
    kept = Path(shutil.move(spec, "kept.toml")).absolute()
    spec.symlink_to(kept)
    kept.chmod(0o600)
    workspace.wheel("app", "2.0")
    assert edits(workspace, "add", "extra") == [("add", "pip", "extra")]
    assert spec.read_text() == SPEC.replace('"app"', '"app", "extra"') + TARGETS
    assert spec.is_symlink() and kept.stat().st_mode & 0o777 == 0o600
    assert workspace.output("import app, extra; print(app.VERSION)") == "1.0"
    locked = workspace.ok("lock", "-f", spec, "--check")["plans"]
    assert [(names(plan)["extra"], names(plan)["app"]) for plan in locked] == [("1.0", "1.0")] * 2
    assert edits(workspace, "remove", "Extra") == [("remove", "pip", "extra")]
    assert spec.read_text() == SPEC + TARGETS
    assert not list(workspace.prefix.glob("lib/*/site-packages/extra"))
    workspace.ok("lock", "-f", spec, "--check")


def test_each_package_goes_where_a_user_expects_it(workspace):
    workspace.torch("2.8.0")
    workspace.python_package("table", "1.0")
    for version in ("1.0", "2.0"):
        workspace.wheel("table", version)
    workspace.python_package("pytorch", "2.8.0", module="torch")
    workspace.python_package("trainer", "1.0", depends=["pytorch"])
    workspace.wheel("trainer", "1.0", "torch")
    workspace.channel.add("tool", "1.0")
    workspace.wheel("tool", "9.0")
    workspace.create('dependencies.pip = ["app"]\nframeworks.torch = "*"')

    def tried(*words):
        return edits(workspace, "add", *words, "--dry-run")

    assert tried("table", "trainer") == [("add", "conda", "table"), ("add", "pip", "trainer")]
    assert tried("table=2") == [("add", "pip", "table==2.*")]
    assert tried("--pip", "table") == [("add", "pip", "table")]
    assert tried("pytorch=2.8", "app") == [("change", "frameworks", "2.8"), ("keep", "pip", "app")]
    refused = run(workspace, "add", "tool=9")  # another project has that name on PyPI
    assert codes(refused)[0] == "unsatisfiable" and "add --pip" in said(refused)
    printed = workspace.text("add", "table", "extra", "-p", workspace.prefix, "-y")[1].out
    assert "from conda, because" in printed and "from PyPI, because the conda channels do not" in printed
    assert edits(workspace, "add", "--pip", "table>=2") == [
        ("remove", "conda", "table"),
        ("add", "pip", "table>=2"),
    ]
    assert workspace.output("import table; print(table.VERSION)") == "2.0"


def test_an_environment_from_a_recipe_edits_its_own_copy(workspace, monkeypatch):
    recipe = workspace.spec('dependencies.pip = ["app"]\ncuda.components = ["cudart"]', "shared/team.toml")
    before = recipe.read_bytes()
    workspace.ok("create", "--recipe", recipe, "-p", workspace.prefix, *AMPERE)
    wheel = Path(shutil.move(workspace.wheel("local", "1.0"), "shared"))
    assert edits(workspace, "add", "paddlepaddle-gpu", wheel)[0] == ("add", "frameworks", "*")
    assert workspace.output("import local, paddle; print(paddle.cudnn_version())").startswith("8")
    edits(workspace, "remove", "app", wheel)
    answer = run(workspace, "update")
    assert answer["changes"] == [] and list(answer["plans"][0]["frameworks"]) == ["paddle"]
    assert not {"app", "local"} & set(names(answer["plans"][0]))
    assert recipe.read_bytes() == before


def test_read_only_files_and_recipes_are_not_edited(workspace):
    file = workspace.spec("dependencies: [{pip: [app]}]\ngpuenv: {frameworks: [paddle]}\n", "environment.yml")
    before = file.read_bytes()
    file.chmod(0o444)
    workspace.ok("create", "-f", file, "-p", workspace.prefix, *AMPERE)
    refused = run(workspace, "add", "extra")
    assert codes(refused) == ["invalid-file"] and str(workspace.prefix / SPEC_COPY) in said(refused)
    assert run(workspace, "update", "-f", workspace.prefix / SPEC_COPY)["changes"] == []
    edits(workspace, "add", "extra")
    assert run(workspace, "update")["changes"] == [] and file.read_bytes() == before

    workspace.spec(SPEC, "team.toml")
    run(workspace, "update", "-f", workspace.spec('extends = "./team.toml"'))
    assert "comes from a recipe" in said(run(workspace, "remove", "app"))
    assert "Did you mean 'app'" in said(run(workspace, "remove", "apps"))
    assert edits(workspace, "add", "app<2") == [("change", "pip", "app<2")]
    assert Path("team.toml").read_text() == SPEC
    Path("spec.toml").chmod(0o444)
    assert "read-only" in said(run(workspace, "add", "extra"))


def test_a_password_in_a_url_is_used_and_not_written(workspace, serve):
    workspace.create(SPEC)
    wheel = workspace.wheel("private", "1.0")
    url = serve(wheel.parent).url.replace("://", "://me:hunter2secret@")
    answer = run(workspace, "add", f"private @ {url}/{wheel.name}")
    assert answer["success"] and "left out" in said(answer)
    assert (
        "hunter2"
        not in f"{answer}{Path('spec.toml').read_text()}{(workspace.prefix / SPEC_COPY).read_text()}"
    )


def test_whatever_stops_it_nothing_changes(workspace):
    spec = make_project(workspace)
    workspace.index.add("clash", "1.0", {"clash/__init__.py": ""}, requires=["app>5"])
    workspace.paddle("2.6.9", cubins=("80", "86"))  # too new for the lock's other target

    def state():
        return contents(spec.parent), contents(workspace.prefix)

    before = state()
    assert edits(workspace, "add", "extra", "--dry-run")
    assert codes(run(workspace, "add", "extra", "clash"))
    assert codes(run(workspace, "add", "extra>>1")) == ["usage"]
    assert codes(workspace.run("add", "extra", "-p", workspace.prefix)) == ["cancelled"]
    assert "Target b" in said(run(workspace, "add", "paddle=2.6.9"))
    assert state() == before
    for number in (signal.SIGINT, signal.SIGKILL):
        words = ("add", "extra", "-p", workspace.prefix, "-qy")
        done = workspace.sandbox.run(sys.executable, "-c", STOPPED, int(number), *words)
        assert done.returncode and done.stdout.strip() == "True", done.stderr
        deadline = time.monotonic() + 60
        while (workspace.prefix / ".gpuenv-journal").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        assert state() == before

    def save_meanwhile(proposal):
        spec.write_text(f"{spec.read_text()}# mine\n")
        return True

    with pytest.raises(api.Refusal, match="was changed while"):  # after the packages are installed
        api.add(["extra"], workspace.prefix, confirm=save_meanwhile)
    assert spec.read_text() == f"{SPEC}{TARGETS}# mine\n"
    assert contents(workspace.prefix) == before[1]
