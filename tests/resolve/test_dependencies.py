"""Wheels on top of conda's packages, and dependencies that ask for frameworks."""

import subprocess

import pytest

from support.packages import LINUX_WHEEL
from support.sandbox import codes
from support.workspace import AMPERE, PASCAL, names, said

PADDLE = 'frameworks.paddle = "*"\n'
TORCH = 'frameworks.torch = "*"\n'


def test_a_dependency_on_the_cpu_twin_is_served_by_the_gpu_build(workspace):
    workspace.cuda_11().paddle()
    workspace.wheel("paddlepaddle", "3.0.0")
    workspace.wheel("ocr", "1.0", "paddlepaddle>=2")
    plan = workspace.plan(PADDLE + 'dependencies.pip = ["ocr"]')
    assert names(plan, "pip") == {"ocr": "1.0", "paddlepaddle-gpu": "2.6.2"}


def test_a_cpu_twin_that_nothing_replaces_is_not_silent(workspace):
    workspace.wheel("onnxruntime", "1.20.0")
    workspace.wheel("whisper", "1.0", "onnxruntime")
    answer = workspace.ok("plan", "-f", workspace.spec('dependencies.pip = ["whisper"]'), *AMPERE)
    assert codes(answer, "warning") == ["cpu-build"]


def test_a_framework_that_a_pip_dependency_pulls_in_is_judged(workspace):
    workspace.torch("2.8.0", "12.8")
    workspace.torch("2.11.0", "13.0")
    workspace.wheel("yolo", "1.0", "torch")
    plan = workspace.plan('dependencies.pip = ["yolo"]', ("--gpu", "A100", "--driver", "550"))
    assert (plan["frameworks"]["torch"]["version"], plan["cuda"]) == ("2.8.0", "12.8")


def test_a_conda_dependency_makes_its_framework_come_from_conda(workspace):
    workspace.cuda_11().torch("2.8.0")
    cuda = ["cudatoolkit >=11.8,<12", "cudnn >=8.9,<9"]
    workspace.python_package("pytorch", "2.3.1", module="torch", build="cuda118_0", depends=cuda)
    workspace.python_package("kornia", "0.7", depends=["pytorch"])
    workspace.wheel("timm", "1.0", "torch>=2")
    needs = 'dependencies = { conda = ["kornia"], pip = ["timm"] }'
    plan = workspace.plan(TORCH + needs)
    assert (plan["frameworks"]["torch"]["source"], names(plan, "pip")) == ("conda", {"timm": "1.0"})
    code, text = workspace.refusal('frameworks.torch = { source = "pypi" }\n' + needs)
    assert (code, "frameworks.torch asks for torch from pypi" in text) == ("unsatisfiable", True)
    assert 'frameworks.torch = "2.3" gives torch 2.3.1' in text


def test_a_dependency_that_caps_the_framework_holds_it_back(workspace):
    for version in ("2.8.0", "2.9.0", "2.10.0"):
        workspace.torch(version)
    workspace.wheel("formers", "1.0", "torch<2.9")
    plan = workspace.plan(TORCH + 'dependencies.pip = ["formers"]')
    assert names(plan)["torch"] == "2.8.0"
    assert [rejection["version"] for rejection in plan["rejected"]] == ["2.10.0", "2.9.0"]


def test_companions_follow_their_framework_also_where_they_do_not_say(workspace):
    workspace.torch("2.8.0", "12.8")
    workspace.torch("2.11.0", "13.0")
    workspace.wheel("torchaudio", "2.8.0", "torch==2.8.0")
    workspace.wheel("torchaudio", "2.11.0")
    workspace.wheel("torchaudio", "2.11.1", "torch>=2.11")
    workspace.wheel("speech", "1.0", "torchaudio")
    for dependency in ("torchaudio", "speech"):
        plan = workspace.plan(f'dependencies.pip = ["{dependency}"]', ("--gpu", "A100", "--driver", "550"))
        assert (names(plan)["torch"], names(plan)["torchaudio"]) == ("2.8.0", "2.8.0")


def test_no_dependency_brings_wheels_of_another_cuda_major(workspace):
    workspace.torch("2.11.0", "13.0")
    workspace.wheel("nvidia-nccl-cu12", "2.27.0")
    workspace.wheel("boost", "1.0")
    workspace.wheel("boost", "2.0", "nvidia-nccl-cu12")
    assert names(workspace.plan(TORCH + 'dependencies.pip = ["boost"]'))["boost"] == "1.0"


def test_a_library_that_conda_provides_is_not_brought_again_as_a_wheel(workspace):
    workspace.cuda_11().paddle()
    workspace.wheel("nvidia-nccl-cu11", "2.21.5")
    workspace.wheel("boost", "2.0", "nvidia-nccl-cu11")
    assert "nvidia-nccl-cu11" not in names(workspace.plan(PADDLE + 'dependencies.pip = ["boost"]'))


@pytest.mark.parametrize("older_release", [True, False])
def test_conda_gives_way_to_a_wheels_bounds(workspace, older_release):
    """With an older release to fall back on, uv would take that one and say nothing."""
    for version in ("1.0", "2.0"):
        workspace.python_package("proto", version)
        workspace.wheel("proto", version)
    workspace.python_package("board", "1.0", depends=["proto"])
    workspace.wheel("model", "5.0", "proto<2")
    if older_release:
        workspace.wheel("model", "0.1", "proto")
    plan = workspace.plan('dependencies = { conda = ["board"], pip = ["model"] }')
    assert (names(plan, "conda")["proto"], names(plan, "pip")) == ("1.0", {"model": "5.0"})


def test_a_clash_that_conda_cannot_resolve_is_refused(workspace):
    workspace.python_package("proto", "2.0")
    workspace.wheel("proto", "1.0")
    workspace.wheel("model", "5.0", "proto<2")
    code, text = workspace.refusal('dependencies = { conda = ["proto"], pip = ["model"] }')
    assert (code, "proto<2" in text) == ("unsatisfiable", True)


def test_numpy_comes_from_conda_within_the_wheels_bounds(workspace):
    for version in ("1.26.4", "2.2.0"):
        workspace.python_package("numpy", version)
        workspace.wheel("numpy", version)
    workspace.wheel("jit", "1.0", "numpy<2")
    plan = workspace.plan('dependencies.pip = ["jit"]')
    assert (names(plan, "conda")["numpy"], names(plan, "pip")) == ("1.26.4", {"jit": "1.0"})


def test_an_extra_of_a_conda_package_still_brings_its_wheels(workspace):
    workspace.python_package("files", "1.0")
    workspace.wheel("files", "1.0", 'client; extra == "http"', metadata="Provides-Extra: http")
    workspace.wheel("client", "3.0")
    workspace.wheel("data", "1.0", "files[http]")
    plan = workspace.plan('dependencies = { conda = ["files"], pip = ["data"] }')
    assert names(plan, "pip") == {"client": "3.0", "data": "1.0"}


def test_a_conda_package_under_another_name_is_found_out_after_the_fetch(workspace):
    workspace.python_package("python-widget", "1.0", module="widget")
    workspace.wheel("widget", "1.0")
    workspace.wheel("app", "1.0", "widget")
    spec = 'dependencies = { conda = ["python-widget"], pip = ["app"] }'
    assert "widget" in names(workspace.plan(spec), "pip")
    assert names(workspace.create(spec)["plans"][0], "pip") == {"app": "1.0"}


@pytest.mark.parametrize("manager", ["conda", "pip"])
def test_a_package_that_does_not_exist_is_the_cause(workspace, manager):
    workspace.cuda_11().paddle()
    code, text = workspace.refusal(PADDLE + f'dependencies.{manager} = ["no-such"]')
    assert (code, "no-such" in text) == ("unsatisfiable", True)


def test_an_older_release_with_a_wheel_comes_before_compiling(workspace, sdist):
    workspace.wheel("fast", "1.0", tag=LINUX_WHEEL)
    workspace.wheel("fast", "2.0", tag="cp36-cp36m-manylinux_2_17_x86_64")
    sdist("fast", "2.0")
    sdist("plain", "1.0")
    assert names(workspace.plan('dependencies.pip = ["fast", "plain"]'), "pip") == {
        "fast": "1.0",
        "plain": "1.0",
    }
    assert names(workspace.plan('dependencies.pip = ["fast>=2"]'), "pip") == {"fast": "2.0"}


def test_another_platform_is_never_built_for(workspace, sdist):
    workspace.channel.add("python", "3.10.14", subdir="win-64")
    workspace.channel.add("pip", "25.0", subdir="noarch")
    sdist("plain", "1.0")
    code, text = workspace.refusal('dependencies.pip = ["plain"]', (*AMPERE, "--platform", "win-64"))
    assert (code, "needs a build" in text) == ("unsatisfiable", True)


def test_git_and_editable_requirements_are_locked_by_commit_and_by_relative_path(workspace):
    for name in ("tool", "app"):
        workspace.spec(f'[project]\nname = "{name}"\nversion = "1.0"\n', f"{name}/pyproject.toml")
    repository = workspace.sandbox.folder / "tool"
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    spec = workspace.spec(f'dependencies.pip = ["tool @ git+{repository.as_uri()}", "-e ./app"]')
    answer = workspace.run("lock", "-f", spec, *AMPERE)
    assert answer["success"], said(answer)
    text = spec.with_suffix(".lock").read_text()
    assert f"tool@{commit}" in text
    assert 'url = "{lock-folder}/app"' in text


def test_a_package_that_needs_a_later_framework_without_saying_so_is_held_back(workspace):
    workspace.cuda_11().paddle()
    for version in ("2.10.0", "3.1.0"):
        workspace.wheel("paddleocr", version)
    assert names(workspace.plan(PADDLE + 'dependencies.pip = ["paddleocr"]'))["paddleocr"] == "2.10.0"


def test_conda_dependencies_in_capitals_or_by_url_are_installed(workspace):
    workspace.python_package("pyyaml", "6.0")
    six = workspace.channel.add("six", "1.0")
    workspace.channel.add("six", "2.0")
    plan = workspace.plan(f'dependencies.conda = ["PyYAML>=6", "{six.as_uri()}"]')
    assert (names(plan)["pyyaml"], names(plan)["six"]) == ("6.0", "1.0")


def test_a_build_string_on_a_framework_is_honoured(workspace):
    workspace.cuda_11().split_cuda("12.6")
    workspace.channel.add("cudnn", "9.10.2.21")
    for build, cuda in (("cuda118_0", "cudatoolkit >=11.8,<12"), ("cuda126_0", "cuda-version >=12.6,<13")):
        workspace.python_package(
            "pytorch", "2.5.1", module="torch", build=build, depends=[cuda, "cudnn >=9.3"]
        )
    assert workspace.plan('dependencies.conda = ["pytorch=2.5.1"]')["cuda"] == "12.6"
    assert workspace.plan('dependencies.conda = ["pytorch=2.5.1=cuda118*"]')["cuda"] == "11.8"


def test_a_framework_under_a_platform_marker_is_judged_where_it_applies(workspace):
    workspace.torch("2.11.0", "13.0")
    spec = """dependencies.pip = ["torch==2.11.0; sys_platform == '{}'"]"""
    assert workspace.refusal(spec.format("linux"), PASCAL)[0] == "gpu-unsupported"
    assert workspace.plan(spec.format("win32"), PASCAL)["frameworks"] == {}


@pytest.mark.parametrize("dependency", ["nvidia-cudnn-cu12", "speech"])
def test_a_cudnn_wheel_among_the_dependencies_is_judged(workspace, dependency):
    for version in ("9.10.2.21", "9.11.0.98"):
        workspace.wheel("nvidia-cudnn-cu12", version)
    for name in ("cublas", "cuda-nvrtc"):
        workspace.wheel(f"nvidia-{name}-cu12", "12.9.1")
    workspace.wheel("speech", "1.0", "nvidia-cudnn-cu12")
    plan = workspace.plan(f'dependencies.pip = ["{dependency}"]', PASCAL)
    assert (plan["cuda"][:2], names(plan)["nvidia-cudnn-cu12"]) == ("12", "9.10.2.21")


def test_a_package_that_loads_cuda_by_itself_decides_the_major_and_gets_its_libraries(workspace):
    workspace.torch("2.8.0", "12.8")
    workspace.torch("2.11.0", "13.0")
    workspace.wheel("ctranslate2", "4.6.0")
    libraries = {"nvidia-cublas-cu12": "12.8.4", "nvidia-cuda-nvrtc-cu12": "12.8.93"}
    libraries["nvidia-cudnn-cu12"] = "9.10.2.21"
    for name, version in libraries.items():
        workspace.wheel(name, version)
    spec = f'{TORCH}dependencies.pip = ["ctranslate2"]\n'
    answer = workspace.ok("plan", "-f", workspace.spec(spec), *AMPERE)
    assert names(answer["plans"][0]).items() >= {"torch": "2.8.0", **libraries}.items()
    assert codes(answer, "warning") == []
    code, text = workspace.refusal(f'{spec}cuda.version = "13"')
    assert code == "library-mismatch" and "ctranslate2 4.6.0 loads cublas of CUDA 12" in text
