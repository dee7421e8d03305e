import json
import re
import shutil
import sys
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

import support
from conda_gpuenv.credentials import conceal
from conda_gpuenv.install.changes import changes
from conda_gpuenv.models.findings import Code
from conda_gpuenv.models.machine import Capability, Gpu, Machine
from conda_gpuenv.models.plan import PipPackage
from conda_gpuenv.sources.building import job_count
from support.harness import contents, refusal

BACKEND = """
import os
from packages import make_wheel
{imports}

def build_wheel(folder, config_settings=None, metadata_directory=None):
    return make_wheel(folder, "{name}", "1", {{"{name}.py": "SAW = %r" % {value}}}).name

def build_editable(folder, config_settings=None, metadata_directory=None):
    return make_wheel(folder, "{name}", "1", {{"{name}.pth": os.getcwd()}}).name
"""


def project(harness, name, *, requires=(), imports="", value="os.environ.get('MODELS')"):
    settings = f'requires = {json.dumps(requires)}\nbuild-backend = "backend"\nbackend-path = ["."]'
    folder = harness.sandbox.write(
        f"my sources/{name}/pyproject.toml", f"[build-system]\n{settings}\n"
    ).parent
    (folder / "backend.py").write_text(BACKEND.format(name=name, imports=imports, value=value))
    shutil.copy(Path(support.__file__).with_name("packages.py"), folder)
    return folder


def directory(folder, kind="directory"):
    return PipPackage(folder.name, "1", kind, url=str(folder), origin="url")


def sdist(harness, folder):
    archive = harness.folder / f"{folder.name}-1.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(folder, f"{folder.name}-1")
    return harness.file(archive, folder.name, kind="sdist")


def commit(harness, folder):
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "-m", "One"]):
        harness.sandbox.run(*git, *command, check=True)
    head = harness.sandbox.run(*git, "rev-parse", "HEAD").stdout.strip()
    return PipPackage(folder.name, "1", "git", url=f"git+{folder.as_uri()}@{head}", origin="url")


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_every_kind_of_source_is_built_in_the_activated_environment(harness, installer):
    harness.wheel("builder")
    live = project(harness, "live")
    plan = harness.plan(
        sdist(harness, project(harness, "packed", requires=["builder"], imports="import builder")),
        commit(harness, project(harness, "cloned")),
        directory(project(harness, "local")),
        directory(live, "editable"),
        variables={"MODELS": "here"},
    )
    harness.create(plan, installer=installer)
    (live / "live.py").write_text("SAW = 'later'")
    code = "import packed, cloned, local, live; print(packed.SAW, cloned.SAW, local.SAW, live.SAW)"
    assert harness.output(code) == "here here here later"
    assert not (harness.site / "builder").exists()
    assert not changes(plan, harness.prefix)


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_an_extension_is_built_against_the_planned_framework(harness, installer):
    harness.wheel("torch", "3")
    folder = project(harness, "extension", requires=["torch"], imports="import torch", value="torch.VERSION")
    harness.create(harness.plan(harness.wheel("torch", "2"), directory(folder)), installer=installer)
    assert harness.output("import extension; print(extension.SAW)") == "2"


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_a_git_password_is_used_and_never_written(harness, serve, configure, installer):
    configure(GIT_TERMINAL_PROMPT="0")
    package = commit(harness, folder := project(harness, "private"))
    harness.sandbox.run("git", "clone", "--bare", folder, "private.git", check=True)
    harness.sandbox.run("git", "-C", "private.git", "update-server-info", check=True)
    url = f"git+{serve(harness.folder, credentials='me:s3cret').url}/private.git"
    plan = harness.plan(replace(package, url=f"{url}@{package.url.rpartition('@')[2]}"))
    assert refusal(harness.create, plan, installer=installer).code is Code.SOURCE_UNREACHABLE
    conceal(url.replace("//", "//me:s3cret@"))
    harness.create(plan, installer=installer)
    assert (harness.site / "private.py").exists()
    assert "s3cret" not in str(contents(harness.prefix))


@pytest.mark.parametrize(
    ("said", "code"),
    [
        ("k.c:1:2: error: expected a name", Code.INSTALL_FAILED),
        ("k.cu:5:10: fatal error: cusparse.h: No such file or directory", Code.TOOLCHAIN_MISMATCH),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_60'", Code.TOOLCHAIN_MISMATCH),
    ],
)
def test_a_failed_build_shows_the_error_and_the_log_and_leaves_no_prefix(harness, said, code):
    output = "\n".join(["the start", said, *(f"line {n}" for n in range(50))])
    folder = project(harness, "broken", imports=f"raise SystemExit({output!r})")
    finding = refusal(harness.create, harness.plan(directory(folder)))
    assert (finding.code, said in finding.message) == (code, True)
    assert re.search(r"line 48\n *line 49\n", finding.message)
    assert "the start" in Path(re.search(r"The full log is (.*)\.", finding.message)[1]).read_text()
    assert not harness.prefix.exists()


def for_card(harness, capability, *packages, **fields):
    nvcc = harness.conda("cuda-nvcc", "12.9.1", {"bin/nvcc": ""})
    plan = harness.plan(nvcc, *packages, components=("nvcc",), **fields)
    return replace(plan, target=Machine("linux-64", (Gpu(Capability.parse(capability)),)))


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_a_built_wheel_is_reused_until_the_card_changes(harness, installer):
    value = "[os.environ['TORCH_CUDA_ARCH_LIST'], os.urandom(8).hex()]"
    source = sdist(harness, project(harness, "kernels", value=value))

    def built(capability, make, **options):
        make(for_card(harness, capability, source), installer=installer, **options)
        return harness.output("import kernels; print(*kernels.SAW)")

    first = built("8.0", harness.create)
    second = built("8.6", harness.update)
    assert (first[:4], second[:4]) == ("8.0 ", "8.6 ")
    assert built("8.0", harness.create, force=True) == first


def test_a_build_gets_the_catalogs_switches_and_the_spec_wins(harness):
    value = "[os.environ[name] for name in ('CMAKE_ARGS', 'CUDAARCHS', 'CMAKE_BUILD_PARALLEL_LEVEL')]"
    source = directory(project(harness, "llama_cpp_python", value=value))
    variables = {"CMAKE_ARGS": "-DMINE=1", "CUDAARCHS": "90a", "MAX_JOBS": "77"}
    harness.create(for_card(harness, "9.0", replace(source, name="llama-cpp-python"), variables=variables))
    switches = "-DGGML_CUDA=on -DGGML_NATIVE=OFF -DCMAKE_CUDA_ARCHITECTURES=90"
    assert harness.output("import llama_cpp_python as m; print(*m.SAW)") == f"{switches} -DMINE=1 90a 77"


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_an_extension_gets_build_requirements_that_stay_out_of_the_environment(harness, installer):
    harness.wheel("builder")
    folder = project(harness, "extension", requires=["torch", "builder"], imports="import torch, builder")
    harness.create(harness.plan(harness.wheel("torch", "2"), directory(folder)), installer=installer)
    assert (harness.site / "extension.py").exists()
    assert not (harness.site / "builder").exists()


@pytest.mark.parametrize(
    ("free", "groups", "jobs"),
    [
        (1000, {}, 16),
        (20, {}, 5),
        (1, {}, 1),
        (1000, {"job/step/memory.max": "max", "job/memory.max": 9 * 2**30}, 2),
        (1000, {"memory/job/memory.limit_in_bytes": 12 * 2**30}, 3),
    ],
)
def test_the_job_count_fits_the_memory(sandbox, monkeypatch, free, groups, jobs):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16))
    sandbox.write("proc/meminfo", f"MemTotal: 9 kB\nMemAvailable:   {free * 2**20} kB\n")
    sandbox.write("proc/self/cgroup", "4:memory:/job/step\n0::/job/step\n")
    for name, limit in groups.items():
        sandbox.write(f"sys/fs/cgroup/{name}", f"{limit}\n")
    assert job_count(4, sandbox.folder) == jobs


def test_the_users_own_isolated_pip_build_meets_the_environments_framework(harness):
    harness.create(for_card(harness, "8.0", harness.wheel("torch", "2")))
    harness.wheel("torch", "3")
    folder = project(harness, "mine", requires=["torch"], imports="import torch", value="torch.VERSION")
    pip = [sys.executable, "-m", "pip", "--python", harness.prefix / "bin/python"]
    harness.sandbox.run(*pip, "install", "--break-system-packages", folder, check=True)
    assert harness.output("import mine; print(mine.SAW)") == "2"
