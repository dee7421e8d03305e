"""Where `explain` says `doctor --fix`, it cures: each such hint is carried out on a broken environment.

A scene breaks an environment, and gives a program that fails in it with the real loader's or Python's words.
Where the failure needs a real framework, the program prints that framework's words if its cause is there.
"""

import io
import subprocess

import pytest

from conda_gpuenv.catalog import DATA
from conda_gpuenv.cli import main
from conda_gpuenv.doctor.logs.causes import diagnose
from conda_gpuenv.doctor.logs.patterns import cures
from support.fakes import (
    CARDS,
    CUDA_11,
    FakeEnvironment,
    cudnn,
    libstdcxx,
    nccl,
    paddle,
    paddle_that_links_nccl,
    plain_libraries,
    put,
    runpath,
)
from support.native import shared_library
from support.packages import LINUX_WHEEL, Link

SCENES = {}


def scene(function):
    SCENES[function.__name__] = function
    return function


def fails_unless(condition, words):
    start = "import glob, os, site, sys; site = site.getsitepackages()[0]"
    return f"{start}; {condition} or sys.exit({words!r})"


def with_torch(environment, exports=""):
    files = {
        "torch/__init__.py": "from ctypes import *; CDLL(__path__[0] + '/lib/libtorch_cpu.so', RTLD_GLOBAL)",
        "torch/version.py": "cuda = '11.8'",
        "torch/lib/libtorch_cuda.so": shared_library("libtorch_cuda.so", cubins=CARDS),
        "torch/lib/libtorch_cpu.so": shared_library("libtorch_cpu.so", exports),
    }
    return environment.wheel("numpy", "1.26.4").wheel("torch", "2.4.0", files)


@scene
def supply_library(sandbox, environment, monkeypatch):
    for name, libraries in CUDA_11.items():
        files = plain_libraries(f"nvidia/{name}/lib", libraries)
        sandbox.index.add(f"nvidia-{name.replace('_', '-')}-cu11", "11.8.89", files, tag=LINUX_WHEEL)
    sandbox.index.add("nvidia-cudnn-cu11", "8.9.7", cudnn("nvidia/cudnn/lib"), tag=LINUX_WHEEL)
    environment.with_paddle()
    return "import paddle, ctypes; ctypes.CDLL('libcudnn.so')"


@scene
def right_version(sandbox, environment, monkeypatch):
    sandbox.index.add("nvidia-nccl-cu11", "2.21.5", nccl("nvidia/nccl/lib", new=True), tag=LINUX_WHEEL)
    environment.with_paddle().with_library_wheels().wheel(
        "paddlepaddle-gpu", "2.6.2", paddle_that_links_nccl()
    )
    environment.wheel("nvidia-nccl-cu11", "2.14.3", nccl("nvidia/nccl/lib", new=False))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(environment.site / "nvidia/nccl/lib"))
    return "import paddle"


@scene
def own_copy_first(sandbox, environment, monkeypatch):
    environment.with_paddle().with_library_wheels()
    other = put(sandbox.folder, cudnn("cuda", "8.6.0", unversioned=True)) / "cuda"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(other))
    return fails_unless("import paddle; paddle.cudnn_version() == 8907", "CUDNN_STATUS_VERSION_MISMATCH")


@scene
def newer_libstdcxx(sandbox, environment, monkeypatch):
    new, old = (put(sandbox.folder / str(n), {"libstdc++.so.6": libstdcxx(n)}) for n in (99, 19))
    source = "void f99(void); void g(void) { f99(); }"
    core = shared_library("libpaddle.so", source, CARDS, flags=("-xnone", str(new / "libstdc++.so.6")))
    environment.with_paddle().with_library_wheels()
    environment.wheel("paddlepaddle-gpu", "2.6.2", paddle() | {"paddle/base/libpaddle.so": core})
    put(
        environment.prefix,
        {"lib/libstdc++.so.6.0.99": libstdcxx(99), "lib/libstdc++.so.6": Link("libstdc++.so.6.0.99")},
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(old))
    return "import paddle"


@scene
def one_twin(sandbox, environment, monkeypatch):
    provider = shared_library("libonnxruntime_providers_cuda.so", cubins=CARDS)
    files = {
        "onnxruntime/__init__.py": "GPU = True",
        "onnxruntime/capi/libonnxruntime_providers_cuda.so": provider,
    }
    sandbox.index.add("onnxruntime-gpu", "1.18.1", files, tag=LINUX_WHEEL)
    environment.wheel("numpy", "1.26.4").wheel("onnxruntime-gpu", "1.18.1", files)
    environment.wheel("onnxruntime", "1.18.1", {"onnxruntime/__init__.py": "GPU = False"})
    words = "Specified provider 'CUDAExecutionProvider' is not in available provider names"
    return fails_unless("import onnxruntime; onnxruntime.GPU", words)


@scene
def matching(sandbox, environment, monkeypatch):
    def ops(function):
        library = shared_library("_C.so", f"void {function}(); void run() {{ {function}(); }}", CARDS)
        return {
            "ops/__init__.py": "import torch, ctypes; ctypes.CDLL(__path__[0] + '/_C.so')",
            "ops/_C.so": library,
        }

    sandbox.index.add("ops", "1.0", ops("_ZN3c103oldEv"), tag=LINUX_WHEEL)
    with_torch(environment, "void _ZN3c103oldEv() {}").wheel("ops", "2.0", ops("_ZN3c103newEv"))
    return "import ops"


@scene
def gpu_package(sandbox, environment, monkeypatch):
    def ctranslate2(cubins):
        library = shared_library("libctranslate2.so", cubins=cubins)
        return {"ctranslate2/__init__.py": f"GPU = {bool(cubins)}", "ctranslate2/libctranslate2.so": library}

    sandbox.index.add("ctranslate2", "99.1", ctranslate2(CARDS), tag=LINUX_WHEEL)
    environment.wheel("ctranslate2", "99.0", ctranslate2(()))
    words = "This CTranslate2 package was not compiled with CUDA support"
    return fails_unless("import ctranslate2; ctranslate2.GPU", words)


@scene
def xla_tools(sandbox, environment, monkeypatch):
    monkeypatch.setattr("conda_gpuenv.doctor.checks.system_faults._SYSTEM_TOOLKIT", sandbox.folder / "none")
    tools = {f"nvidia/cuda_nvcc/{name}": "tool" for name in ("bin/ptxas", "nvvm/libdevice/libdevice.10.bc")}
    sandbox.index.add("nvidia-cuda-nvcc-cu11", "11.8.89", tools, tag=LINUX_WHEEL)
    name = "libtensorflow_framework.so.2"
    files = {
        "tensorflow/__init__.py": "",
        f"tensorflow/{name}": shared_library(name, cubins=CARDS, flags=runpath("$ORIGIN")),
        "tensorflow/python/platform/build_info.py": "[('cuda_version', '11.8'), ('cudnn_version', '8')]",
    }
    runtime = plain_libraries("nvidia/cuda_runtime/lib", ["libcudart.so.11.0"])
    environment.wheel("numpy", "1.26.4").wheel("tensorflow", "2.14.0", files).with_library_wheels()
    environment.wheel("nvidia-cuda-runtime-cu11", "11.8.89", runtime)
    folder = "os.environ.get('XLA_FLAGS', '').partition('=')[2].strip('\"\\'')"
    condition = f"import tensorflow; os.path.isfile({folder} + '/nvvm/libdevice/libdevice.10.bc')"
    return fails_unless(condition, "libdevice not found at ./libdevice.10.bc")


@scene
def cuda_headers(sandbox, environment, monkeypatch):
    monkeypatch.setenv("CUDA_PATH", str(sandbox.folder / "none"))
    runtime = plain_libraries("nvidia/cuda_runtime/lib", ["libcudart.so.12"])
    runtime["nvidia/cuda_runtime/include/cuda_runtime.h"] = ""
    sandbox.index.add("nvidia-cuda-runtime-cu12", "12.4.127", runtime, tag=LINUX_WHEEL)
    names = {
        "cublas": 12,
        "cublasLt": 12,
        "cufft": 11,
        "curand": 10,
        "cusolver": 11,
        "cusparse": 12,
        "nvrtc": 12,
    }
    system = plain_libraries("cuda", [f"lib{name}.so.{number}" for name, number in names.items()])
    monkeypatch.setenv("LD_LIBRARY_PATH", str(put(sandbox.folder, system) / "cuda"))
    for name in ("cublas", "cufft", "curand", "cusolver", "cusparse", "cuda-nvrtc"):
        own = [file[5:] for file in system if name.removeprefix("cuda-") in file]
        files = plain_libraries(f"nvidia/{name.replace('-', '_')}/lib", own)
        environment.wheel(f"nvidia-{name}-cu12", "12.4.127", files)
    cupy = {"cupy/__init__.py": "", "cupy/cuda/cub.so": shared_library("cub.so", cubins=CARDS)}
    environment.wheel("cupy-cuda12x", "13.3.0", cupy)
    words = 'catastrophic error: cannot open source file "vector_types.h"'
    return fails_unless("glob.glob(site + '/nvidia/cuda_runtime/include/*.h')", words)


@scene
def system_package(sandbox, environment, monkeypatch):
    monkeypatch.setattr("conda_gpuenv.doctor.checks.run_time_needs.system_has", lambda pattern: False)
    sandbox.channel.add("ffmpeg", "7.1", plain_libraries("lib", ["libavcodec.so.99"]))
    library = shared_library("libtorchcodec_core.so", needs=("libavcodec.so.99",))
    code = "import ctypes; ctypes.CDLL(__path__[0] + '/libtorchcodec_core.so')"
    environment.wheel(
        "torchcodec", "0.9.0", {"torchcodec/__init__.py": code, "torchcodec/libtorchcodec_core.so": library}
    )
    return "import torchcodec"


@scene
def setuptools(sandbox, environment, monkeypatch):
    with (environment.prefix / "pyvenv.cfg").open("a") as settings:
        settings.write("include-system-site-packages = false\n")
    sandbox.index.add("setuptools", "80.0", {"setuptools/__init__.py": ""})
    environment.wheel("numpy", "1.26.4").with_library_wheels()
    environment.wheel("paddlepaddle-gpu", "2.6.2", paddle(code="import setuptools"))
    return "import paddle"


def test_only_the_cures_name_the_repair_and_each_has_a_scene():
    causes = (DATA / "logs/causes.toml").read_text(encoding="utf-8")
    assert "{fix}" not in causes and "--fix" not in causes
    assert {name for name, text in cures().items() if "{fix}" in text} == SCENES.keys()


@pytest.mark.parametrize("name", SCENES)
def test_the_repair_cures(name, sandbox, configure, monkeypatch, capsys):
    if name == "system_package":
        sandbox.channel.add_python()
        sandbox.conda("create", "-y", "-p", sandbox.folder / "env", "python", check=True)
    environment = FakeEnvironment(sandbox.folder / "env")
    program = [environment.prefix / "bin/python", "-Bc", SCENES[name](sandbox, environment, monkeypatch)]

    log = subprocess.run(program, capture_output=True).stderr
    promise = next(line for line in cures()[name].splitlines() if "{fix}" in line)
    assert (
        promise.format(fix="`conda gpuenv doctor -n ENV --fix`") in diagnose(io.BytesIO(log)).findings[0].hint
    )

    main(["doctor", "-p", str(environment.prefix), "--fix", "--yes", "--gpu", "RTX 3060"])
    after = subprocess.run(program, capture_output=True, text=True)
    assert after.returncode == 0, (after.stderr, capsys.readouterr())


def test_a_portable_python_gets_a_cure_with_its_own_pip():
    log = rb"E:\ComfyUI\python_embeded\Lib\site-packages\ort.py: Could not locate cublas64_12.dll"
    hint = diagnose(io.BytesIO(log)).findings[0].hint
    assert r"python_embeded\python.exe -m pip install nvidia-cublas-cu12" in hint
    assert "doctor" not in hint


def test_no_cure_needs_conda_alone():
    needs_ours = ("{fix}", "{doctor}", "{create", "conda install")
    for name, text in cures().items():
        lines = text.splitlines()
        assert name == "visual_cpp" or any(not any(word in line for word in needs_ours) for line in lines), (
            name
        )


@pytest.mark.parametrize(
    "log",
    [
        "torch 2.5.1+rocm6.2\nOSError: libcudart.so.12: cannot open shared object file",
        "AMD Radeon RX 6700 XT\nRuntimeError: Found no NVIDIA driver on your system",
        "RuntimeError: HIP error: invalid device function",
    ],
)
def test_a_log_from_an_amd_card_gets_no_advice_on_cuda(log):
    (finding,) = diagnose(io.BytesIO(log.encode())).findings
    assert finding.is_error and "rocm.docs.amd.com" in finding.hint
    assert "CUDA" not in finding.hint and "conda gpuenv" not in finding.hint


@pytest.mark.parametrize(
    "log", ["ownership error", "ROCM used to build PyTorch: N/A", "GeForce RTX 4090, AMD Radeon RX 6700 XT"]
)
def test_a_log_from_an_nvidia_card_is_not_taken_for_amds(log):
    assert "ROCm" not in " ".join(f.message + f.hint for f in diagnose(io.BytesIO(log.encode())).findings)


def test_the_doctor_tells_a_rocm_build_from_a_cpu_build(virtualenv):
    files = {"torch/__init__.py": "", "torch/lib/libtorch_hip.so": shared_library("libtorch_hip.so")}
    found = virtualenv.wheel("torch", "2.5.1+rocm6.2", files).examine().findings[0]
    assert "AMD" in found.message and "rocm.docs.amd.com" in found.hint


def test_a_cpu_twin_beside_a_gpu_framework_is_a_short_warning(virtualenv):
    virtualenv.wheel("onnxruntime", "1.20.0", {"onnxruntime/__init__.py": ""})
    assert virtualenv.examine("H100").findings[0].is_error
    found = next(f for f in with_torch(virtualenv).examine("8.6").findings if f.code.value == "cpu-build")
    assert not found.is_error
    assert found.hint == "If it is meant for the GPU too, replace it with onnxruntime-gpu."
