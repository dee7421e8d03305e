"""Packages on top of a framework: a misfit moves the plan to what fits, or is refused with its cause."""

import subprocess
import sys
from pathlib import Path

import pytest

from conda_gpuenv.scan import archives
from support.native import shared_library
from support.packages import LINUX_WHEEL
from support.workspace import AMPERE, names, said

TORCH = 'frameworks.torch = "*"\n'
HOPPER = ("--gpu", "H100", "--driver", "580")
NVCC = Path(__file__).parents[2] / ".dev/cuda/bin/nvcc"


def kernels(workspace, name, version, *requires, source="", **library):
    module = name.replace("-", "_")
    files = {f"{module}/__init__.py": "", f"{module}/_C.so": shared_library("_C.so", source, **library)}
    workspace.index.add(name, version, files, requires=requires, tag=LINUX_WHEEL)


def create(workspace, text, machine=AMPERE):
    spec = workspace.spec(text)
    return workspace.run("create", "-f", spec, "-p", workspace.prefix, "-y", "--no-check", *machine)


@pytest.mark.skipif(not NVCC.exists(), reason="needs the nvcc that .ci/tools installs")
def test_an_unknown_wheel_that_nvcc_built_for_other_cards_is_refused(workspace, tmp_path):
    (tmp_path / "add.cu").write_text("__global__ void add(float *x) { *x += 1; }")
    flags = ["-shared", "-Xcompiler", "-fPIC", "-gencode", "arch=compute_80,code=sm_80", "-ccbin", "g++"]
    subprocess.run([NVCC, *flags, "-o", "add.so", "add.cu"], cwd=tmp_path, check=True)
    files = {"quux/__init__.py": "", "quux/add.so": (tmp_path / "add.so").read_bytes()}
    workspace.index.add("quux", "1.0", files, tag=LINUX_WHEEL)

    answer = create(workspace, 'dependencies.pip = ["quux"]', HOPPER)
    assert answer["findings"][0]["code"] == "gpu-unsupported"
    assert "quux 1.0 has no kernels for H100" in said(answer)
    assert not workspace.prefix.exists()
    assert create(workspace, 'dependencies.pip = ["quux"]')["success"]


def test_a_large_wheel_is_scanned_in_its_unpacked_files(workspace, monkeypatch):
    workspace.split_cuda("12.8")
    workspace.wheel("nvidia-cuda-runtime-cu12", "12.8.1")
    files = {
        "quux/_C.so": shared_library("_C.so", cubins=("86",)) + bytes(2_000_000),
        "quux/_paths.py": "import nvidia.cuda_runtime",
        "quux/_vendor/other-1.dist-info/METADATA": "Name: other",
    }
    workspace.index.add("quux", "1.0", files, requires=["nvidia-cuda-runtime-cu12"], tag=LINUX_WHEEL)
    monkeypatch.setattr("conda_gpuenv.install.wheel_cache._LARGE_WHEEL", 0)
    unpacked = archives._unpacked

    def small_files_only(opener, size, label):
        assert size < 2_000_000, "the library is unpacked a second time"
        return unpacked(opener, size, label)

    monkeypatch.setattr(archives, "_unpacked", small_files_only)
    assert "quux 1.0 has no kernels for H100" in said(
        create(workspace, 'dependencies.pip = ["quux"]', HOPPER)
    )
    assert "nvidia-cuda-runtime-cu12" in names(workspace.plan('dependencies.pip = ["quux"]'), "pip")


def test_a_plans_warnings_come_before_the_question(workspace, monkeypatch):
    workspace.torch("2.10.0")
    workspace.wheel("onnxruntime", "1.20.0")
    workspace.wheel("quux", "1.0", "onnxruntime")
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda question: print(question) or "n")
    spec = workspace.spec(TORCH + 'dependencies.pip = ["quux"]')
    printed = workspace.text("create", "-f", spec, "-p", workspace.prefix, *AMPERE)[1].out
    assert printed.index("warning [cpu-build]") < printed.index("([y]/n)?")


def test_an_older_release_with_kernels_for_the_card_is_taken(workspace):
    kernels(workspace, "quux", "1.0", cubins=("75", "86"))
    kernels(workspace, "quux", "2.0", cubins=("90",))
    plan = create(workspace, 'dependencies.pip = ["quux"]')["plans"][0]
    assert names(plan)["quux"] == "1.0"
    assert "quux 2.0 has no kernels" in plan["rejected"][0]["message"]
    # What the scan found is remembered, so `plan` now knows it too.
    assert names(workspace.plan('dependencies.pip = ["quux"]'))["quux"] == "1.0"


def test_the_cuda_runtime_that_a_package_links_moves_the_framework(workspace):
    workspace.torch("2.10.0", "12.8")
    workspace.torch("2.11.0", "13.0")
    kernels(workspace, "quux", "1.0", cubins=("86",), needs=("libcudart.so.12",))
    plan = create(workspace, TORCH + 'dependencies.pip = ["quux"]')["plans"][0]
    assert (plan["frameworks"]["torch"]["version"], plan["cuda"]) == ("2.10.0", "12.8")


def test_an_extension_gets_the_framework_that_defines_its_symbols(workspace):
    workspace.torch("2.9.0", exports="void _ZN3c103oldEv(void) {}")
    workspace.torch("2.10.0", exports="void _ZN3c103newEv(void) {}")
    calls = "void _ZN3c103oldEv(void); void run(void) { _ZN3c103oldEv(); }"
    kernels(workspace, "quux", "1.0", "torch>=2", source=calls, cubins=("86",), needs=("libc10.so",))
    plan = create(workspace, 'dependencies.pip = ["quux"]')["plans"][0]
    assert plan["frameworks"]["torch"]["version"] == "2.9.0"

    code, text = workspace.refusal('frameworks.torch = "2.10"\ndependencies.pip = ["quux"]\n')
    assert code == "extension-mismatch"
    assert "_ZN3c103oldEv" in text


def test_the_catalog_steers_a_plan_with_no_download(workspace):
    workspace.torch("2.10.0")
    workspace.wheel("flash-attn", "2.8.3", "torch")
    code, text = workspace.refusal('dependencies.pip = ["flash-attn"]', ("--gpu", "T4", "--driver", "580"))
    assert code == "gpu-unsupported"
    assert "flash-attn" in text


@pytest.mark.parametrize("flags", [(), ("--adapt",)])
def test_no_pins_are_adapted_for_a_package_that_never_served_the_card(workspace, flags):
    workspace.torch("2.10.0", cubins=("60", "70", "75"))
    for version in ("1.0.9", "2.8.3"):
        workspace.wheel("flash-attn", version, "torch")
    plan = ["plan", "-f", workspace.spec("flash-attn==2.8.3", "requirements.txt"), "--driver", "580", *flags]
    status, printed = workspace.text(*plan, "--gpu", "V100", "-v")
    assert status == 1
    assert "No release of flash-attn runs on that card" in printed.out + printed.err
    assert "changes to flash-attn" not in printed.err
    # FlashAttention 1 serves Turing.
    assert "1.0.9" in str(workspace.run(*plan, "--gpu", "T4"))


def test_a_row_of_the_catalog_rules_out_all_its_releases_at_once(workspace):
    for version in ("0.1.0", "0.1.4", "0.1.7", "0.2.0"):  # one row covers the last three
        workspace.wheel("vllm", version, tag=LINUX_WHEEL)
    workspace.torch("2.0.1", cubins=("120",))
    spec = workspace.spec(TORCH + 'dependencies.pip = ["vllm"]')
    log = workspace.text("plan", "-f", spec, "--gpu", "RTX 5090", "--driver", "580", "-v")[1].err
    assert "vllm 0.2.0 has no kernels" in log
    assert "vllm 0.1.7 has no kernels" not in log


def test_the_cuda_major_that_a_wheel_requires_is_tried_first(workspace):
    workspace.split_cuda("12.8", "13.0")
    workspace.wheel("nvidia-cuda-runtime-cu12", "12.8.1")
    workspace.wheel("quux", "0.1")
    workspace.wheel("quux", "2.0", "nvidia-cuda-runtime-cu12")
    plan = workspace.plan('dependencies.pip = ["quux"]')
    assert (plan["cuda"], names(plan)["quux"]) == ("12.8", "2.0")


def test_a_plan_names_the_gpu_packages_that_it_has_not_measured(workspace):
    workspace.torch("2.10.0")
    kernels(workspace, "xformers", "9.9", "torch", cubins=("86",))
    answer = workspace.ok("plan", "-f", workspace.spec('dependencies.pip = ["xformers"]'), *AMPERE)
    assert "have not been measured: xformers 9.9" in said(answer)


def test_a_release_newer_than_the_catalog_gets_its_predecessors_cuda_until_it_is_scanned(workspace):
    workspace.split_cuda("12.8", "13.0")
    library = shared_library("libctranslate2.so.99", cubins=("86",), needs=("libcublas.so.13",))
    workspace.index.add(
        "ctranslate2", "99.0", {"ctranslate2.libs/libctranslate2.so.99": library}, tag=LINUX_WHEEL
    )
    text = 'dependencies.pip = ["ctranslate2"]\ncuda.components = ["cublas"]'
    assert workspace.plan(text)["cuda"] == "12.8"
    workspace.ok("lock", "-f", workspace.spec(text), *AMPERE)
    assert workspace.plan(text)["cuda"] == "13.0"


def test_a_guess_about_a_new_release_causes_no_refusal(workspace):
    workspace.split_cuda("13.0")
    for version in ("4.9.1", "99.0"):
        workspace.wheel("ctranslate2", version, tag=LINUX_WHEEL)
    plan = workspace.plan('dependencies.pip = ["ctranslate2"]\ncuda.version = "13"')
    assert (plan["cuda"], names(plan)["ctranslate2"]) == ("13.0", "99.0")


def test_the_summary_shows_the_release_of_each_gpu_package(workspace):
    workspace.torch("2.10.0")
    kernels(workspace, "xformers", "9.9", "torch", cubins=("86",))
    spec = workspace.spec('dependencies.pip = ["xformers"]')
    printed = workspace.text("create", "--dry-run", "-f", spec, *AMPERE)[1]
    assert ["xformers", "9.9", "pypi"] in [line.split() for line in printed.out.splitlines()]
    assert printed.err.count("Resolving the pip dependencies") == 1


def test_conda_takes_the_gpu_build_of_a_package_unless_the_cpu_build_is_asked_for(workspace):
    workspace.split_cuda("12.8")
    workspace.channel.add(
        "llama.cpp", "7000", build="cuda128_0", depends=["cuda-version 12.*", "cuda-cudart"]
    )
    workspace.channel.add("llama.cpp", "7001", build="cpu_0")
    assert names(workspace.plan('dependencies.conda = ["llama.cpp"]'))["llama.cpp"] == "7000"
    assert names(workspace.plan('dependencies.conda = ["llama.cpp=*=cpu*"]'))["llama.cpp"] == "7001"
