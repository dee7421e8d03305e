"""Real CUDA extensions, compiled for an A100 on a machine that needs no card."""

import sys

import pytest

pytestmark = [pytest.mark.registry, pytest.mark.real]

SPEC = """
extends = "pytorch-extensions"
frameworks.torch.source = "pypi"
dependencies.pip = ["torch-scatter"]
variables.FORCE_ONLY_CUDA = "1"  # spares torch-scatter's second build, for the CPU
"""
# cuBLAS comes as a wheel: its header is off nvcc's path, and its library has no unversioned name.
KERNEL = """
#include <cublas_v2.h>
#include <cusparse.h>
#include <c10/cuda/CUDAStream.h>
#include <pybind11/pybind11.h>

__global__ void fill_kernel(float *x) { x[threadIdx.x] = 1; }
void fill(size_t x) { fill_kernel<<<1, 1, 0, c10::cuda::getCurrentCUDAStream()>>>((float *)x); }
int cublas_major() { int major; cublasGetProperty(MAJOR_VERSION, &major); return major; }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("fill", &fill); m.def("cublas_major", &cublas_major); }
"""
SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

extension = CUDAExtension("fill", ["fill.cu"], libraries=["cublas"])
setup(name="fill", version="1", ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
"""
LOAD = """
from torch.utils.cpp_extension import load
fill = load("loaded", ["project/fill.cu"], extra_ldflags=["-lcublas"], build_directory="loaded")
"""


def test_extensions_build_import_and_hold_the_targets_kernels(sandbox, prefix):
    machine = ("--gpu", "A100", "--driver", "580")
    spec = sandbox.write("spec.toml", SPEC)
    # On two cores, torch-scatter compiles for a quarter of an hour.
    answer = sandbox.gpuenv("create", "-f", spec, "-p", prefix, "-y", *machine, timeout=3600)
    assert answer["success"], answer["findings"]
    sandbox.write("project/fill.cu", KERNEL)
    sandbox.write("project/setup.py", SETUP)
    (sandbox.folder / "loaded").mkdir()

    def python(*arguments):
        activated = (sys.executable, "-m", "conda", "run", "-p", prefix, "python")
        return sandbox.run(*activated, *arguments, check=True).stdout.strip()

    python("-m", "pip", "install", "./project")
    cuda_major = answer["plans"][0]["cuda"].partition(".")[0]
    for start in ("import torch, fill", LOAD):
        assert python("-c", f"{start}\nprint(fill.cublas_major())") == cuda_major
    assert python("-c", "import torch, torch_scatter; print(torch.ops.torch_scatter.cuda_version())") != "-1"

    site = next(prefix.glob("lib/python3.??/site-packages"))
    built = [*site.glob("fill.*.so"), *site.glob("torch_scatter/_scatter_cuda*.so"), "loaded/loaded.so"]
    assert len(built) == 3
    for library in built:
        assert sandbox.gpuenv("inspect", library)["gpus"] == ["8.0", "8.6", "8.9"]  # what sm_80 runs on


OPERATOR = """
#include "paddle/extension.h"
std::vector<paddle::Tensor> Same(const paddle::Tensor& x) { return {x}; }
PD_BUILD_OP(same).Inputs({"X"}).Outputs({"Y"}).SetKernelFn(PD_KERNEL(Same));
"""


def test_a_paddle_operator_gets_its_python_functions(sandbox, prefix):
    sandbox.write("ops/same.cc", OPERATOR)
    script = "from paddle.utils.cpp_extension import CppExtension, setup\n"
    sandbox.write("ops/setup.py", script + "setup(name='ops', ext_modules=CppExtension(sources=['same.cc']))")
    text = 'python = "3.11"\nframeworks.paddle = "2.6"\nbuilds.ops = { path = "ops", mode = "editable" }'
    answer = sandbox.gpuenv("create", "-f", sandbox.write("spec.toml", text), "-p", prefix, "-y", "--cpu")
    assert answer["ready"], answer["findings"]
    code = "import paddle, ops; print(ops.same(paddle.ones([1])).item())"
    assert sandbox.run(prefix / "bin/python", "-Ic", code, check=True).stdout.strip() == "1.0"
