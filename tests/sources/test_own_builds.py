"""A project's own operators: in place, optional, and through a lock."""

import os
import shutil

import pytest

from support.fakes import put
from support.harness import contents
from support.sandbox import codes
from support.sources import add_setuptools, commit, setup_py
from support.workspace import AMPERE, names, said

MODULE = """#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "core", "%s"};
PyMODINIT_FUNC PyInit_core(void) { return PyModule_Create(&definition); }
"""
IN_PLACE = "from distutils.core import setup, Extension\nsetup(ext_modules=[Extension('core', ['core.c'])])"


@pytest.fixture
def space(workspace):
    add_setuptools(workspace)
    workspace.project = workspace.sandbox.folder / "project"
    return workspace


def test_a_build_in_place_follows_its_sources_and_comes_through_a_lock(space):
    put(space.project, {"align/setup.py": IN_PLACE, "align/core.c": MODULE % "old"})
    commit(space, space.project)
    spec = space.spec('builds.align = { path = "project/align", mode = "in-place" }')
    space.ok("lock", "-f", spec, "--cpu")
    answer = space.from_lock()
    assert answer["success"], said(answer)
    code = "from project.align import core; print(core.__doc__)"
    assert space.output(code) == "old"
    assert len(os.listdir(space.project / "align")) == 3
    assert not space.ok("update", "-p", space.prefix, "-y")["changes"]
    put(space.project, {"align/core.c": MODULE % "new"})
    space.ok("update", "-p", space.prefix, "-y")
    assert space.output(code) == "new"
    next(space.project.glob("align/*.so")).unlink()
    space.ok("update", "-p", space.prefix, "-y")
    assert space.output(code) == "new"


def test_a_build_in_place_makes_the_folder_that_its_module_goes_to(space):
    put(space.project, {"setup.py": IN_PLACE.replace("'core'", "'inner.core'"), "core.c": MODULE % "made"})
    space.create('builds.align = { path = "project", mode = "in-place" }', ["--cpu"])
    assert space.output("from project.inner import core; print(core.__doc__)") == "made"


def test_a_folder_that_only_the_build_fills_is_not_written_through(space):
    script = IN_PLACE.replace("'core'", "'inner.core'") + "\nraise SystemExit('it fails late')"
    put(space.project, {"setup.py": script, "core.c": MODULE % "", "inner/.gitkeep": ""})
    spec = space.spec('builds.align = { path = "project", mode = "in-place" }')
    assert not space.run("create", "-f", spec, "-p", space.prefix, "-y", "--cpu")["success"]
    assert os.listdir(space.project / "inner") == [".gitkeep"]


def test_a_failed_change_takes_back_what_it_built_in_place(space):
    put(space.project, {"align/setup.py": IN_PLACE, "align/core.c": MODULE % "", "bad/setup.py": "1 / 0"})
    before = contents(space.project)
    spec = space.spec(
        'builds = { align = { path = "project/align", mode = "in-place" }, bad = "project/bad" }'
    )
    assert not space.run("create", "-f", spec, "-p", space.prefix, "-y", "--cpu")["success"]
    assert contents(space.project) == before


def test_a_machine_without_a_compiler_gets_condas(space, monkeypatch):
    space.channel.add("gxx", "14")
    put(space.project, {"setup.py": IN_PLACE})
    text = 'builds.align = { path = "project", mode = "in-place" }'
    assert "gxx" not in names(space.plan(text))
    which = shutil.which
    monkeypatch.setattr(
        shutil, "which", lambda name, **how: None if name in ("gcc", "clang") else which(name, **how)
    )
    assert "gxx" in names(space.plan(text))


def test_an_optional_build_that_fails_is_a_warning(space):
    files = {
        "bad/setup.py": "raise SystemExit('no luck')",
        "good/setup.py": setup_py("good"),
        "good/good.py": "",
    }
    put(space.project, files)
    spec = space.spec('builds = { bad = { path = "project/bad", optional = true }, good = "project/good" }')
    answer = space.ok("create", "-f", spec, "-p", space.prefix, "-y", "--cpu")
    assert (codes(answer, "warning"), "no luck" in said(answer)) == (["install-failed"], True)
    assert space.output("import good; print('built')") == "built"


def test_an_optional_operator_without_an_nvcc_refuses_no_plan(space):
    space.cuda_11().paddle()
    script = "from paddle.utils.cpp_extension import CUDAExtension, setup\n"
    put(space.project, {"setup.py": script + "setup(name='op', ext_modules=CUDAExtension(sources=['k.cu']))"})
    text = 'frameworks.paddle = "*"\nbuilds.op = { path = "project", optional = %s }'
    assert space.refusal(text % "false")[0] == "toolchain-mismatch"
    answer = space.ok("plan", "-f", space.spec(text % "true"), *AMPERE)
    assert ("op" in names(answer["plans"][0]), codes(answer, "warning")) == (False, ["toolchain-mismatch"])


def test_a_slurm_login_node_is_asked_which_plan_it_wants(space, configure):
    space.split_cuda("12.8").torch("2.8.0")
    targets = 'targets = { ci = { cpu = true }, node = { gpus = ["A100"], driver = "580" } }'
    space.ok("lock", "-f", space.spec(targets))
    assert space.from_lock("--dry-run")["success"]
    (sbatch := space.sandbox.write("slurm/sbatch", "")).chmod(0o755)
    configure(PATH=f"{sbatch.parent}:{os.environ['PATH']}")
    assert codes(space.from_lock("--dry-run")) == ["no-gpu"]
