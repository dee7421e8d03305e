"""Which build, CUDA and cuDNN a plan takes, and what a refusal says."""

import random

import pytest

from support import fakes
from support.packages import LINUX_WHEEL, make_wheel
from support.sandbox import codes
from support.workspace import AMPERE, MODERN, PASCAL, names, said

PADDLE = 'frameworks.paddle = "*"\n'
TORCH = 'frameworks.torch = "*"\n'


def test_paddle_gets_conda_libraries_and_what_it_does_not_declare(workspace):
    workspace.cuda_11().paddle()
    plan = workspace.plan(PADDLE)
    assert (plan["cuda"], plan["cudnn"]) == ("11.8", "8.9.7.29")
    assert names(plan, "pip") == {"paddlepaddle-gpu": "2.6.2"}
    assert names(plan)["numpy"] == "1.26.4"
    assert {"setuptools", "nccl", "libstdcxx-ng"} <= names(plan, "conda").keys()
    assert plan["download_bytes"] > sum(f.stat().st_size for f in workspace.index.folder.rglob("*.whl"))


def test_a_card_that_cuda_13_dropped_goes_back_and_says_why(workspace):
    workspace.torch("2.7.1", "12.6", ("60", *MODERN))
    workspace.torch("2.11.0", "13.0")
    assert workspace.plan(TORCH)["frameworks"]["torch"]["version"] == "2.11.0"
    plan = workspace.plan(TORCH, PASCAL)
    assert (plan["frameworks"]["torch"]["version"], plan["cuda"]) == ("2.7.1", "12.6")
    assert [(r["version"], r["code"]) for r in plan["rejected"]] == [("2.11.0", "gpu-unsupported")]


def test_the_refusal_names_the_oldest_driver_that_works(workspace):
    workspace.torch("2.8.0", "12.8")
    workspace.torch("2.11.0", "13.0")
    code, text = workspace.refusal(TORCH, ("--gpu", "A100", "--driver", "470"))
    assert code == "driver-too-old"
    assert "Driver 525.60.13 or later gives torch 2.8.0" in text
    assert "Driver 580 or later gives torch 2.11.0" in text


def test_a_driver_too_old_for_the_card_itself_is_the_cause(workspace):
    workspace.torch("2.8.0")
    code, text = workspace.refusal(TORCH, ("--gpu", "RTX 5090", "--driver", "535"))
    assert (code, "570" in text) == ("driver-too-old", True)


@pytest.mark.parametrize(
    ("spec", "cure"),
    [
        ('frameworks.paddle = "3"', 'frameworks.paddle = "2.6" gives paddle 2.6.2'),
        (PADDLE + 'python = "3.7"', "python = "),
        (PADDLE + 'cuda.version = "12"', "Leaving out cuda.version gives paddle 2.6.2 on CUDA 11.8"),
        (PADDLE + 'cuda.cudnn = "9"', "Leaving out cuda.cudnn"),
        ('frameworks.paddle = { source = "conda" }', 'frameworks.paddle = "2.6"'),
    ],
)
def test_a_spec_that_rules_everything_out_is_told_the_nearest_that_works(workspace, spec, cure):
    workspace.cuda_11().paddle()
    code, text = workspace.refusal(spec)
    assert code == "unsatisfiable"
    assert cure in text


def test_a_wheel_for_a_newer_glibc_is_refused_as_such(workspace):
    workspace.cuda_11().paddle(tag="py3-none-manylinux_2_28_x86_64")
    assert workspace.refusal(PADDLE, (*AMPERE, "--glibc", "2.17"))[0] == "glibc-too-old"


def test_a_conda_library_for_a_newer_glibc_is_refused_as_such(workspace):
    workspace.channel.add("cuda-version", "12.9")
    workspace.channel.add("cuda-cudart", "12.9.1", depends=["__glibc >=2.28,<3.0.a0"])
    spec = 'cuda.components = ["cudart"]'
    assert workspace.plan(spec, (*AMPERE, "--glibc", "2.28"))["cuda"] == "12.9"
    assert workspace.refusal(spec, (*AMPERE, "--glibc", "2.17"))[0] == "glibc-too-old"


def conda_torch(workspace, version, build, *depends, number=0):
    workspace.python_package(
        "pytorch", version, module="torch", build=build, depends=depends, build_number=number
    )


def test_a_newer_cpu_build_never_wins(workspace):
    workspace.split_cuda("12.6")
    workspace.channel.add("cudnn", "9.10.2.21", depends=["cuda-version >=12,<13"])
    conda_torch(workspace, "2.5.1", "cuda126_0", "cuda-version >=12.6,<13", "cudnn >=9.3", "__cuda")
    conda_torch(workspace, "2.5.1", "cpu_9", number=9)
    conda_torch(workspace, "2.9.0", "cpu_0")
    plan = workspace.plan(TORCH)
    assert [p["build"] for p in plan["packages"] if p["name"] == "pytorch"] == ["cuda126_0"]
    assert [(r["version"], r["code"]) for r in plan["rejected"]] == [("2.9.0", "cpu-build")]
    assert workspace.refusal('frameworks.torch = "2.9"')[0] == "cpu-build"
    on_cpu = workspace.plan(TORCH, ("--cpu",))
    assert (on_cpu["cuda"], names(on_cpu)["pytorch"]) == (None, "2.9.0")


@pytest.mark.parametrize(
    ("machine", "cuda"),
    [(AMPERE, "13.0"), (PASCAL, "12.9"), (("--gpu", "A100", "--driver", "550"), "12.4")],
)
def test_cuda_alone_takes_the_newest_that_card_and_driver_allow(workspace, machine, cuda):
    workspace.split_cuda("12.4", "12.9", "13.0")
    plan = workspace.plan("[cuda]\nversion = '>=12'", machine)
    assert (plan["cuda"], plan["cudnn"], names(plan)["libcublas"]) == (cuda, None, f"{cuda}.1")


def test_cudnn_is_held_back_for_a_card_that_it_dropped(workspace):
    workspace.split_cuda("12.9")
    for version in ("9.10.2.21", "9.11.0.98"):
        workspace.channel.add("cudnn", version, depends=["cuda-version >=12,<13"])
    assert workspace.plan('cuda.cudnn = "9"')["cudnn"] == "9.11.0.98"
    assert workspace.plan('cuda.cudnn = "9"', PASCAL)["cudnn"] == "9.10.2.21"
    assert workspace.refusal('cuda.cudnn = "9.11"', PASCAL)[0] == "gpu-unsupported"


def test_tensorrt_and_nccl_match_the_cuda_and_the_framework(workspace):
    workspace.cuda_11().split_cuda("12.9").paddle()
    for version, cuda in (("8.5.1.7", "11.8"), ("10.0.1", "11.8")):
        workspace.channel.add("tensorrt", version, depends=[f"cudatoolkit {cuda}.*"])
    for name, version in (("tensorrt", "10.9.0"), ("nccl", "2.27.3")):
        workspace.channel.add(name, version, depends=["cuda-version >=12,<13"])
    wanted = 'cuda.components = ["tensorrt", "nccl"]'
    with_paddle, alone = names(workspace.plan(PADDLE + wanted)), names(workspace.plan(wanted))
    assert (with_paddle["tensorrt"], with_paddle["nccl"]) == ("8.5.1.7", "2.20.5")
    assert (alone["tensorrt"], alone["nccl"]) == ("10.9.0", "2.27.3")


def test_an_old_nvcc_gets_its_own_toolkit_and_a_compiler_that_it_accepts(workspace):
    workspace.cuda_11()
    workspace.channel.add("cudatoolkit", "11.2.2")
    workspace.channel.add("cudatoolkit-dev", "11.2.2")
    for version in ("10.4.0", "14.1.0"):
        workspace.channel.add("gxx_linux-64", version)
    plan = workspace.plan('cuda.components = ["nvcc"]')
    assert (plan["cuda"], names(plan)["gxx_linux-64"]) == ("11.2", "10.4.0")


def test_nvcc_follows_the_cuda_that_a_wheel_pins(workspace):
    workspace.split_cuda("12.8", "12.9").torch("2.8.0", "12.8")
    for release in ("12.8", "12.9"):
        workspace.channel.add("cuda-nvcc", f"{release}.1", depends=[f"cuda-version {release}.*"])
    assert names(workspace.plan(TORCH + 'cuda.components = ["nvcc"]'))["cuda-nvcc"] == "12.8.1"


def test_nvidia_wheels_stand_in_where_the_channels_have_no_libraries(workspace):
    workspace.channel.add("python", "3.10.14", subdir="win-64")
    workspace.channel.add("pip", "25.0", subdir="noarch")
    workspace.paddle(tag="cp310-cp310-win_amd64")
    libraries = ("cuda-runtime", "cublas", "cufft", "curand", "cusolver", "cusparse", "cuda-nvrtc")
    for name, version in [
        *((name, "11.8.89") for name in libraries),
        ("cudnn", "8.9.5.29"),
        ("cudnn", "9.1.0"),
    ]:
        workspace.wheel(f"nvidia-{name}-cu11", version, tag="py3-none-win_amd64")
    for name, version in (("numpy", "1.26.4"), ("numpy", "2.2.0"), ("setuptools", "80.0")):
        workspace.wheel(name, version)
    plan = workspace.plan(PADDLE, (*AMPERE, "--platform", "win-64"))
    assert (plan["cuda"], plan["cudnn"], names(plan)["numpy"]) == ("11.8", "8.9.5.29", "1.26.4")


def test_two_frameworks_that_cannot_agree_are_named_with_the_versions_that_do(workspace):
    workspace.cuda_11().paddle()
    workspace.torch("2.8.0", "12.8")
    conda_torch(workspace, "2.3.1", "cuda118_0", "cudatoolkit >=11.8,<12", "cudnn >=8.9,<9")
    plan = workspace.plan(PADDLE + TORCH)
    assert (plan["frameworks"]["torch"]["version"], plan["cuda"]) == ("2.3.1", "11.8")
    code, text = workspace.refusal(PADDLE + 'frameworks.torch = ">=2.8"')
    assert code == "unsatisfiable"
    assert "paddle 2.6.2 for CUDA 11.8 and torch 2.8.0 for CUDA 12.8 cannot share" in text
    assert 'frameworks.torch = "2.3" gives paddle 2.6.2 and torch 2.3.1' in text


def test_a_frameworks_extra_gives_way_to_the_pins_of_another(workspace):
    libraries = ("cublas", "cufft", "curand", "cusolver", "cusparse", "cuda-cupti", "cuda-nvcc", "cuda-nvrtc")
    for name in (*libraries, "nvjitlink"):
        workspace.wheel(f"nvidia-{name}-cu12", "12.8.1")
    workspace.wheel("nvidia-cudnn-cu12", "9.10.2.21")
    for version in ("2.27.5", "2.30.7"):
        workspace.wheel("nvidia-nccl-cu12", version)
    workspace.torch("2.9.0", requires=["nvidia-nccl-cu12==2.27.5", "nvidia-cudnn-cu12==9.10.2.21"])
    floor = "nvidia-nccl-cu12>=2.30.7; extra == 'and-cuda'"
    extra = "Provides-Extra: and-cuda"
    workspace.index.add("tensorflow", "2.22.0", requires=[floor], metadata=extra, tag=LINUX_WHEEL)
    planned = names(workspace.plan(TORCH + 'frameworks.tensorflow = "*"'))
    assert (planned["nvidia-nccl-cu12"], planned["nvidia-cuda-nvcc-cu12"]) == ("2.27.5", "12.8.1")


def test_a_build_that_the_scan_fails_is_remembered_and_the_next_is_installed(workspace):
    workspace.cuda_11().paddle("2.6.2")
    workspace.paddle("2.6.9", cubins=("70", "75", "80"))
    planned = workspace.plan(PADDLE, PASCAL)["frameworks"]["paddle"]
    assert (planned["version"], planned["evidence"]) == ("2.6.9", "inferred")
    for plan in (workspace.create(PADDLE, PASCAL)["plans"][0], workspace.plan(PADDLE, PASCAL)):
        assert plan["frameworks"]["paddle"] == {"version": "2.6.2", "source": "pypi", "evidence": "measured"}
        assert [(r["version"], r["code"]) for r in plan["rejected"]] == [("2.6.9", "gpu-unsupported")]
    assert workspace.output("import importlib.metadata as m; print(m.version('paddlepaddle-gpu'))") == "2.6.2"


@pytest.mark.parametrize(("cubins", "works"), [(("80", "90"), True), (("80",), False)])
def test_a_private_wheel_is_judged_by_its_own_kernels(workspace, cubins, works):
    workspace.cuda_11()
    workspace.channel.add(
        "cudnn", "8.9.7.30", fakes.cudnn("lib", cubins=MODERN), depends=["cudatoolkit 11.*"]
    )
    wheel = make_wheel(".", "paddlepaddle-gpu", "2.6.2", fakes.paddle(cubins), tag=LINUX_WHEEL)
    spec = workspace.spec(f'dependencies.pip = ["./{wheel.name}"]')
    answer = workspace.run(
        "create", "-f", spec, "-p", workspace.prefix, "-y", "--gpu", "H100", "--driver", "550"
    )
    assert codes(answer)[:1] == ([] if works else ["gpu-unsupported"]), said(answer)
    assert workspace.prefix.exists() == works


def test_planning_downloads_no_whole_framework_wheel(workspace, serve):
    workspace.cuda_11()
    ballast = {"paddle/libs/ballast": random.Random(0).randbytes(8 << 20)}
    workspace.index.add("paddlepaddle-gpu", "2.6.2", fakes.paddle() | ballast, tag=LINUX_WHEEL)
    server = serve(workspace.index.folder)
    plan = workspace.plan(PADDLE + f'sources.index-url = "{server.url}"')
    assert plan["download_bytes"] > 8 << 20
    assert server.bytes_sent < 2 << 20


def test_the_same_spec_as_people_write_it_gives_the_same_plan(workspace):
    workspace.cuda_11().paddle()
    expected = workspace.plan(PADDLE + 'cuda.version = "11.8"')
    for spec in (
        '[Frameworks]\nPaddlePaddle-GPU = "*"\n[CUDA]\nversion = "cu118"',
        'dependencies = { pip = ["paddlepaddle-gpu"], conda = ["cudatoolkit=11.8"] }',
    ):
        assert workspace.plan(spec) == expected
