"""The doctor's model of the loader, held to what LD_DEBUG shows of real frameworks. No card is needed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from conda_gpuenv.catalog.libraries import component_of
from conda_gpuenv.doctor.examine import examine
from support.fakes import machine

pytestmark = [pytest.mark.real, pytest.mark.registry]

# Without a card it opens only the runtime, so this calls the function that opens the rest.
TENSORFLOW = """
import ctypes, os, tensorflow
library = ctypes.CDLL(os.path.dirname(tensorflow.__file__) + "/libtensorflow_cc.so.2")
library._ZN3tsl8internal9DsoLoader22TryDlopenCUDALibrariesEv(ctypes.create_string_buffer(64))
"""
# Each loads its libraries, and may then fail for want of a driver.
FRAMEWORKS = {
    "jax[cuda12]": "import jax; jax.devices()",
    "torch": "import torch",
    "torch==2.5.1": "import torch",
    "cupy-cuda12x[ctk]": "from cupy.cuda import cusolver, cufft, curand, nvrtc; nvrtc.getVersion()",
    "tensorflow[and-cuda]": TENSORFLOW,
}


def really_loaded(prefix, code):
    """NVIDIA's libraries by name. Where two files bear one, the first answers for it."""
    variables = os.environ | {"LD_DEBUG": "libs"}
    log = subprocess.run([prefix / "bin/python", "-c", code], env=variables, capture_output=True).stderr
    files = [Path(os.fsdecode(file)) for file in re.findall(rb"calling init: (.*)", log)]
    return {file.name: file.resolve() for file in reversed(files) if component_of(file.name)}


def disagreements(prefix, code, folder, monkeypatch):
    """With no other CUDA on the path, with only another nvJitLink, and with another copy of everything."""
    found, compared = {}, 0
    for number, pattern in enumerate(("nothing", "libnvJitLink.so.*", "lib*.so.*")):
        (other := folder / f"cuda-{number}").mkdir()
        for file in prefix.glob(f"lib/*/site-packages/nvidia/*/lib/{pattern}"):
            os.link(file, other / file.name)
        monkeypatch.setenv("LD_LIBRARY_PATH", str(other))
        real = really_loaded(prefix, code)
        trace = examine(prefix, machine("8.6")).traces[0]
        modelled = {need.name: need.winner and need.winner.path.resolve() for need in trace.needs}
        compared += len(real.keys() & modelled.keys())
        found |= {
            (pattern, n): (file, modelled[n]) for n, file in real.items() if modelled.get(n, file) != file
        }
    assert compared
    return found


@pytest.mark.parametrize("requirement", FRAMEWORKS)
def test_each_name_gives_the_file_that_the_doctor_says(sandbox, prefix, monkeypatch, requirement):
    sandbox.run(sys.executable, "-m", "venv", prefix, check=True)
    sandbox.run(prefix / "bin/python", "-m", "pip", "install", "--no-compile", requirement, check=True)
    assert disagreements(prefix, FRAMEWORKS[requirement], sandbox.folder, monkeypatch) == {}
