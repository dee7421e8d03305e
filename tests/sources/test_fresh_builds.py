"""A build is never stale, never leads into another environment, and leaves the user's folder alone."""

import json
import shutil

import pytest

from conda_gpuenv.scan.reader import read_binary
from support.fakes import put, runpath
from support.harness import contents
from support.native import shared_library
from support.packages import SITE_PACKAGES, make_wheel
from support.sandbox import codes
from support.sources import add_setuptools, commit, setup_py
from support.workspace import names, said

LINKED = """
import os, sys
from setuptools import Extension
lib = os.path.join(sys.prefix, "lib")
ext_modules = [Extension("ext", ["ext.c"], libraries=["foo"], library_dirs=[lib], runtime_library_dirs=[lib])]
open(os.environ["COUNTER"], "a").write("x" * ("bdist_wheel" in sys.argv))
"""
EXTENSION = """#include <Python.h>
int foo(void);
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "ext"};
PyMODINIT_FUNC PyInit_ext(void) {
  PyObject *module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "FOO", foo());
  return module;
}
"""


@pytest.fixture
def space(workspace):
    add_setuptools(workspace)
    workspace.project = workspace.sandbox.folder / "project"
    return workspace


def create(space, text, prefix=None, *flags):
    return space.ok("create", "-f", space.spec(text), "-p", prefix or space.prefix, "-y", "--cpu", *flags)


def update(space):
    return space.ok("update", "-p", space.prefix, "-y")


def test_a_reused_wheel_loads_its_own_environments_library(space, configure):
    configure(COUNTER=str(counter := space.sandbox.folder / "counter"))
    for number in (1, 2):
        library = shared_library("libfoo.so", f"int foo(void) {{ return {number}; }}")
        space.channel.add("foo", f"1.0.{number}", {"lib/libfoo.so": library})
    put(space.project, {"setup.py": setup_py("ext", LINKED, ext_modules="ext_modules"), "ext.c": EXTENSION})
    spec = f'dependencies.pip = ["ext @ {commit(space, space.project)}"]\ndependencies.conda = '
    create(space, spec + '["foo=1.0.1"]', space.sandbox.folder / "first")
    create(space, spec + '["foo=1.0.2"]')
    assert (space.output("import ext; print(ext.FOO)"), counter.read_text()) == ("2", "x")


def test_a_wheel_that_names_its_environment_serves_no_other(space):
    script = "import sys; open('tied.py', 'w').write('HOME = %r' % sys.prefix)"
    put(space.project, {"setup.py": setup_py("tied", script)})
    for prefix in (space.sandbox.folder / "first", space.prefix):
        create(space, 'dependencies.pip = ["./project"]', prefix)
    assert space.output("import tied; print(tied.HOME)") == str(space.prefix)


def test_the_doctor_finds_and_cures_a_search_path_into_another_environment(space):
    create(space, 'python = "*"')
    other = put(space.sandbox.folder / "other", {"conda-meta/history": ""})
    library = shared_library("ext.so", flags=runpath(f"{other}/lib:/opt/mine"))
    wheel = make_wheel(other, "ext", "1", {"ext/ext.so": library}, tag="py3-none-linux_x86_64")
    shutil.unpack_archive(wheel, site := space.prefix / SITE_PACKAGES, "zip")
    assert codes(space.run("doctor", "-p", space.prefix)) == ["path-leak"]
    space.ok("doctor", "-p", space.prefix, "--fix", "-y")
    assert read_binary(site / "ext/ext.so").runpath == ("$ORIGIN/../../../../lib", "/opt/mine")
    space.ok("doctor", "-p", space.prefix)


def test_an_edit_reaches_the_plan_and_the_environment(space):
    space.wheel("first", "1"), space.wheel("second", "1")
    script = setup_py("lab", install_requires="open('requirements.txt').read().split()")
    put(space.project, {"setup.py": script, "requirements.txt": "first", "lab.py": "AGE = 'old'"})
    create(space, 'dependencies.pip = ["./project"]')
    assert not update(space)["changes"]
    put(space.project, {"requirements.txt": "second", "lab.py": "AGE = 'new'"})
    update(space)
    assert space.output("import lab, second; print(lab.AGE)") == "new"


def test_other_variables_give_another_build_without_a_card_too(space):
    script = "import os; open('lab.py', 'w').write('KIND = %r' % os.environ.get('KI' + 'ND'))"
    put(space.project, {"setup.py": setup_py("lab", script)})
    text = f'dependencies.pip = ["{commit(space, space.project)}"]\nvariables.KIND = '
    create(space, text + '"one"')
    space.spec(text + '"two"')
    update(space)
    assert space.output("import lab; print(lab.KIND)") == "two"


def test_a_conflict_beside_a_git_requirement_is_still_a_conflict(space):
    url = commit(space, put(space.project, {"setup.py": setup_py("lab", install_requires="['absent']")}))
    assert "The pip dependencies have no solution" in space.refusal(f'dependencies.pip = ["{url}"]')[1]


def test_a_dry_run_says_that_it_runs_setup_py_and_leaves_the_folder_alone(space):
    put(space.project, {"setup.py": setup_py("lab", "open('version.py', 'w').write('1')"), "lab.py": ""})
    before = contents(space.project)
    assert "runs the setup.py" in said(
        create(space, 'dependencies.pip = ["-e ./project"]', None, "--dry-run")
    )
    assert contents(space.project) == before


def test_an_editable_gets_what_its_build_makes_and_keeps_its_tracked_files(space):
    script = "open('version.py', 'w').write('built'); open('made.py', 'w').write('')"
    put(space.project, {"setup.py": setup_py("lab", script), "lab.py": "", "version.py": "mine"})
    commit(space, space.project)
    create(space, 'dependencies.pip = ["-e ./project"]')
    assert space.output("import lab; print(lab.__file__)") == str(space.project / "lab.py")
    assert (space.project / "version.py").read_text() == "mine"
    assert (space.project / "made.py").exists()
    origin = json.loads(next(space.prefix.glob(f"{SITE_PACKAGES}/lab-*/direct_url.json")).read_text())
    assert origin == {"url": space.project.as_uri(), "dir_info": {"editable": True}}
    (space.project / "lab.py").write_text("edited = 1")
    assert not update(space)["changes"]


def test_a_download_folder_builds_folders_and_repositories_offline(space, serve, configure, tmp_path):
    put(space.project, {"setup.py": setup_py("lab"), "lab.py": ""})
    url = commit(space, put(tmp_path / "remote", {"setup.py": setup_py("far"), "far.py": ""}))
    configure(PIP_INDEX_URL=(server := serve(space.index.folder)).url)
    space.ok("lock", "-f", space.spec(f'dependencies.pip = ["-e ./project", "{url}"]'), "--cpu")
    exported = space.ok("export", "--lock", "spec.lock", "--format", "folder", "-o", "packages")
    assert not codes(exported, "warning")
    server.stop()
    shutil.rmtree(tmp_path / "remote")
    configure(CONDA_GPUENV_CACHE_DIR=str(tmp_path / "cold"), UV_CACHE_DIR=str(tmp_path / "cold uv"))
    answer = space.from_lock("--offline", "--packages", "packages")
    assert answer["success"], said(answer)
    assert space.output("import lab, far; print('both')") == "both"


@pytest.mark.parametrize("needs", ["import zbase", "__import__('z' + 'base')"])
def test_a_package_is_built_after_those_that_its_build_imports(space, needs):
    files = {"aext/setup.py": setup_py("aext", needs), "zbase/setup.py": setup_py("zbase")}
    put(space.project, files | {"aext/aext.py": "", "zbase/zbase.py": ""})
    create(space, 'dependencies.pip = ["./project/zbase", "./project/aext"]')
    assert space.output("import aext; print('built')") == "built"


def test_the_real_builds_requirements_replace_the_guessed_ones(space):
    space.wheel("guessed", "1"), space.wheel("real", "1")
    needs = "['real' if 'my env' in sys.prefix else 'guessed']"
    put(space.project, {"setup.py": setup_py("lab", "import sys", install_requires=needs), "lab.py": ""})
    answer = create(space, 'dependencies.pip = ["./project"]')
    assert {"real", "guessed"} & set(names(answer["plans"][0])) == {"real"}
    assert [path.name for path in space.prefix.glob(f"{SITE_PACKAGES}/[rg]*-info")] == ["real-1.dist-info"]
    assert not codes(answer, "warning")
    assert not update(space)["changes"]
