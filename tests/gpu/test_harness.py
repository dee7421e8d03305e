"""The tests for a real card, run without one against a stand-in driver.

This shows that they start on a bare Python and that they can fail. It shows nothing about a real driver.
"""

import os
import re
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from support.fakes import put
from support.native import shared_library
from support.tools import tool

pytestmark = pytest.mark.registry

HERE = Path(__file__).parent
# What NVIDIA's documents say that a card of capability 10.3 loads, of these targets.
TARGETS = ("90", "100a", "100f", "120")
LOADS = "cubin-100f.fatbin ptx-90.fatbin ptx-100f.fatbin"

# It goes by the file's name. NVIDIA's header holds it to the real names and signatures.
LIBCUDA = """
#include <cuda.h>
#include <stdlib.h>
#include <string.h>
CUresult cuInit(unsigned flags) { return 0; }
CUresult cuDriverGetVersion(int *version) { *version = 13090; return 0; }
CUresult cuDeviceGet(CUdevice *device, int index) { *device = index; return 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { return 0; }
CUresult cuCtxSetCurrent(CUcontext context) { return 0; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 10
         : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? 3 : -1;
  return 0;
}
CUresult cuGetErrorName(CUresult error, const char **name) {
  *name = "CUDA_ERROR_NO_BINARY_FOR_GPU";
  return 0;
}
CUresult cuModuleLoad(CUmodule *module, const char *path) {
  const char *name = strchr(strrchr(path, '/'), '-') + 1;
  int barred = getenv("CUDA_DISABLE_PTX_JIT") && strstr(name, "ptx");
  return strstr(getenv("LOADS"), name) && !barred ? 0 : CUDA_ERROR_NO_BINARY_FOR_GPU;
}
CUresult cuModuleGetFunction(CUfunction *kernel, CUmodule module, const char *name) { return 0; }
CUresult cuMemAlloc(CUdeviceptr *memory, size_t size) { *memory = (CUdeviceptr) calloc(1, size); return 0; }
CUresult cuLaunchKernel(CUfunction kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared, CUstream stream, void **parameters, void **extra) {
  **(int **) parameters[0] = stream || extra ? 0 : 42;
  return 0;
}
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) { memcpy(to, (void *) from, size); return 0; }
"""
NVML = """
#include <string.h>
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strcpy(text, "700.10"); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) { *handle = 1; return 0; }
int nvmlDeviceGetName(long handle, char *text, unsigned size) { strcpy(text, "NVIDIA B300"); return 0; }
int nvmlDeviceGetCudaComputeCapability(long handle, int *major, int *minor) {
  *major = 10, *minor = 3;
  return 0;
}
"""
SMI = """#!/bin/sh
case $1 in
  --query-gpu=name,compute_cap,driver_version) echo "NVIDIA B300, 10.3, 700.10" ;;
  --query-gpu=driver_version,name,compute_cap) echo "700.10, NVIDIA B300, 10.3" ;;
  *) exit 2 ;;
esac
"""


@pytest.fixture(scope="module")
def run_tests(tmp_path_factory):
    """run_tests(*pytest_arguments, **variables) gives the exit status and the output of run.py."""
    folder, nvcc = tmp_path_factory.mktemp("gpu"), tool("cuda/bin/nvcc")
    prepare = [HERE / "prepare.py", "--nvcc", nvcc, "--folder", folder, "--targets", *TARGETS]
    subprocess.run([sys.executable, *prepare], check=True)
    headers = next(nvcc.parents[1].glob("targets/*/include"))
    stand_ins = {
        "libcuda.so.1": shared_library("libcuda.so.1", LIBCUDA, flags=(f"-I{headers}",)),
        "libnvidia-ml.so.1": shared_library("libnvidia-ml.so.1", NVML),
        "nvidia-smi": SMI,
    }
    driver = put(folder / "driver", stand_ins)
    (driver / "nvidia-smi").chmod(0o755)
    venv.create(folder / "bare", symlinks=True)

    def run(*arguments, **variables):
        machine = {
            "PATH": f"{driver}{os.pathsep}{os.defpath}",
            "LD_LIBRARY_PATH": str(driver),
            "HOME": str(folder),
            "GPUENV_GPU_TESTS": str(folder),
            "GPUENV_COMPAT": str(folder),
            "LOADS": LOADS,
        }
        command = [folder / "bare/bin/python", HERE / "run.py", *arguments]
        done = subprocess.run(command, env=machine | variables, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return run


def test_they_pass_on_a_bare_python_where_the_driver_agrees(run_tests):
    status, output = run_tests()
    assert status == 0, output
    assert "13 passed, 5 skipped" in output  # it has no framework of its own, and no forward compatibility


def test_they_fail_on_just_the_samples_where_the_driver_disagrees(run_tests):
    status, output = run_tests("-k", "verdict", LOADS="cubin-100f.fatbin cubin-100a.fatbin ptx-90.fatbin")
    assert status == 1
    assert re.findall(r"^FAILED .*?\[[\d.]+-(.*?)\]", output, re.M) == ["cubin-100a", "ptx-100f"]


def test_they_do_not_pass_without_a_card(run_tests, tmp_path):
    status, output = run_tests("-x", PATH=str(tmp_path))
    assert status == 1
    assert "nvidia-smi shows no card" in output
