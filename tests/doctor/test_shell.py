import json
import os
import platform
import subprocess

import pytest

from conda_gpuenv.doctor.loading.shell import Shell
from conda_gpuenv.models.findings import Severity
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.prefix.wiring import wire
from support.fakes import FakeEnvironment, cudnn, finding, put, troubles
from support.packages import SITE_PACKAGES

ACTIVATE, DEACTIVATE = "etc/conda/activate.d/env_vars.sh", "etc/conda/deactivate.d/env_vars.sh"


@pytest.fixture
def healthy(conda_env):
    conda_env.with_paddle().with_conda_libraries()
    wire(conda_env.prefix)
    return conda_env


@pytest.fixture
def other(tmp_path):
    return FakeEnvironment(tmp_path / "other", conda=True).with_conda_libraries()


@pytest.mark.parametrize("before", [None, "/opt/a b:/opt/c"])
@pytest.mark.parametrize(
    "script",
    [
        'export LD_LIBRARY_PATH="$LD_LIBRARY_PATH:$CONDA_PREFIX/lib/"',
        'export LD_LIBRARY_PATH="${CONDA_PREFIX}/x${LD_LIBRARY_PATH:+:${LD_LIBRARY_PATH}}"  # cuDNN',
        'CUDA=/opt/cuda\nLD_LIBRARY_PATH=$CUDA/lib64:"${LD_LIBRARY_PATH:-/none}"; export LD_LIBRARY_PATH',
        "[ -d / ] && export LD_LIBRARY_PATH=~/lib\n# export LD_LIBRARY_PATH=/old",
        'export OLD="$LD_LIBRARY_PATH"\nif true; then export LD_LIBRARY_PATH=\'/a b\':"$OLD"; fi',
    ],
)
def test_a_script_is_read_as_bash_runs_it(conda_env, monkeypatch, script, before):
    if before:
        monkeypatch.setenv("LD_LIBRARY_PATH", before)
    put(conda_env.prefix, {ACTIVATE: script})
    env = {**os.environ, "CONDA_PREFIX": str(conda_env.prefix)}
    real = subprocess.check_output(["bash", "-c", f"{script}\nprintenv LD_LIBRARY_PATH"], env=env, text=True)
    shell = Shell(Environment(conda_env.prefix), None, inherit=True)
    assert shell.variables["LD_LIBRARY_PATH"] == real.removesuffix("\n")


def test_the_wheel_folder_of_tensorflows_guide_is_understood(conda_env):
    script = """CUDNN_PATH=$(dirname $(python -c "import nvidia.cudnn;print(nvidia.cudnn.__file__)"))
    export LD_LIBRARY_PATH=$CUDNN_PATH/lib:$(unknowable)"""
    put(conda_env.prefix, {ACTIVATE: script})
    assert Shell(Environment(conda_env.prefix), None, inherit=True).folders == [
        conda_env.site / "nvidia/cudnn/lib"
    ]


def test_the_prefixs_lib_on_the_path_works_and_harms_other_programs(conda_env, monkeypatch):
    conda_env.with_paddle().with_conda_libraries()
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{conda_env.prefix}/lib")
    assert conda_env.cudnn_version() == "8907"
    examination = conda_env.examine()
    assert troubles(examination) == ["path-leak"]
    assert "ssh" in finding(examination, "path-leak")


def test_a_script_leaks_unless_another_undoes_it(healthy):
    put(healthy.prefix, {ACTIVATE: "# for cuDNN\nexport LD_LIBRARY_PATH=/opt/mine:$LD_LIBRARY_PATH\n"})
    assert "env_vars.sh:2 puts /opt/mine" in finding(healthy.examine(), "path-leak")
    put(healthy.prefix, {DEACTIVATE: "export LD_LIBRARY_PATH=$OLD\n"})
    assert troubles(healthy.examine()) == []


def test_a_line_added_to_a_virtualenvs_script_leaks(virtualenv):
    script = "deactivate () {\n    PATH=$_OLD\n}\nexport LD_LIBRARY_PATH=/opt/mine\n"
    put(virtualenv.prefix, {"bin/activate": script})
    assert "activate:4" in finding(virtualenv.examine(), "path-leak")


def test_condas_own_variables_count(healthy, other):
    put(
        healthy.prefix,
        {"conda-meta/state": json.dumps({"env_vars": {"LD_LIBRARY_PATH": f"{other.prefix}/lib"}})},
    )
    assert "conda env config vars unset LD_LIBRARY_PATH" in finding(healthy.examine(), "path-leak")


def test_another_environments_folder(healthy, other, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", f"/opt/mine:{other.prefix}/lib")
    examination = healthy.examine()
    assert troubles(examination) == ["path-leak"]
    assert f"another environment, {other.prefix}" in finding(examination, "path-leak")
    assert "export LD_LIBRARY_PATH=/opt/mine`" in finding(examination, "path-leak")
    assert troubles(healthy.examine(caller_shell=False)) == []


def test_a_deleted_environments_folder(healthy, monkeypatch, tmp_path):
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/envs/old/lib:/usr/local/nvidia/lib64")
    assert [
        f.message.count("envs/old") for f in healthy.examine().findings if f.code.value == "path-leak"
    ] == [1]


def test_what_the_active_environment_takes_along_when_it_leaves_is_no_leak(healthy, other, monkeypatch):
    wire(other.prefix)
    put(
        other.prefix,
        {ACTIVATE: "export LD_LIBRARY_PATH=$CONDA_PREFIX/lib", DEACTIVATE: "unset LD_LIBRARY_PATH"},
    )
    monkeypatch.setenv("CONDA_PREFIX", str(other.prefix))
    monkeypatch.setenv("_GPUENV_ADDED", f"{other.prefix}/lib/gpuenv")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{other.prefix}/lib/gpuenv:{other.prefix}/lib")
    assert troubles(healthy.examine()) == []
    (other.prefix / DEACTIVATE).unlink()
    assert troubles(healthy.examine()) == ["path-leak"]


@pytest.mark.parametrize(
    ("profile", "line"),
    [
        (".bashrc", "export LD_LIBRARY_PATH=$HOME/cuda:$LD_LIBRARY_PATH"),
        (".tcshrc", "setenv LD_LIBRARY_PATH ~/cuda:${LD_LIBRARY_PATH}"),
        (".config/fish/config.fish", "set -gx LD_LIBRARY_PATH $HOME/cuda $LD_LIBRARY_PATH"),
    ],
)
def test_the_profiles_line_is_named(conda_env, monkeypatch, tmp_path, profile, line):
    home = put(tmp_path / "home", {profile: b"# \xff\n" + line.encode(), **cudnn("cuda", unversioned=True)})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(home / "cuda"))
    conda_env.with_paddle().with_conda_libraries()
    assert f"{home / profile}:2" in finding(conda_env.examine(), "library-shadowed")

    wire(conda_env.prefix)
    examination = conda_env.examine()
    assert troubles(examination) == []
    assert f"{home / profile}:2" in finding(examination, "path-leak")


def test_a_profile_that_names_an_environment_is_found_from_any_shell(healthy, other, tmp_path):
    put(tmp_path / "home", {".bashrc": f'export LD_LIBRARY_PATH="{other.prefix}/lib"'})
    examination = healthy.examine()
    assert troubles(examination) == ["path-leak"]
    assert ".bashrc:1" in finding(examination, "path-leak")


@pytest.mark.parametrize("route", ["PYTHONPATH", "user site"])
def test_a_framework_from_outside_is_imported_first(virtualenv, monkeypatch, tmp_path, route):
    virtualenv.with_paddle().with_library_wheels()
    wire(virtualenv.prefix)
    folder = tmp_path / "home/.local" / SITE_PACKAGES
    put(folder, {"paddle/__init__.py": "def cudnn_version(): return 'foreign'"})
    # A plain virtualenv has no user site.
    assert virtualenv.cudnn_version() == "8907"
    assert troubles(virtualenv.examine()) == []
    if route == "PYTHONPATH":
        monkeypatch.setenv("PYTHONPATH", str(folder))
    else:
        (virtualenv.prefix / "pyvenv.cfg").unlink()
        wire(virtualenv.conda("python", platform.python_version(), {}).prefix)
    assert virtualenv.cudnn_version() == "foreign"
    examination = virtualenv.examine()
    assert f"`import paddle` gives {folder}/paddle" in finding(examination, "path-leak")
    assert examination.findings[0].is_error
    # `create` tells of it, and keeps the environment.
    assert virtualenv.examine(caller_shell=False).findings[0].severity is Severity.WARNING

    monkeypatch.setenv("PYTHONNOUSERSITE", "1")
    assert troubles(virtualenv.examine()) == ["path-leak"] * (route == "PYTHONPATH")
