"""Our verdicts against a real card and its driver. docs/catalog.md has the commands."""

import csv
import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from conda_gpuenv.catalog.cards import capability_of
from conda_gpuenv.catalog.compat import served_branches
from conda_gpuenv.catalog.cuda import cuda_of_driver, releases
from conda_gpuenv.catalog.rules import judge_build
from conda_gpuenv.models.build import Build
from conda_gpuenv.models.findings import errors
from conda_gpuenv.models.machine import Capability, Gpu, Machine
from conda_gpuenv.models.versions import major
from conda_gpuenv.prefix.wiring import wire
from conda_gpuenv.runtime.loader.layout import CHOOSER
from conda_gpuenv.scan.contents import read_contents

pytestmark = pytest.mark.gpu

FOLDER = Path(os.environ.get("GPUENV_GPU_TESTS", Path(__file__).parents[2] / "build" / "gpu-tests"))
SAMPLES = sorted((FOLDER / "samples").glob("*.fatbin"))
# What the driver says of code that is sound, but not for this card or too new for itself.
REFUSALS = {
    "CUDA_ERROR_NO_BINARY_FOR_GPU",
    "CUDA_ERROR_INVALID_PTX",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
    "CUDA_ERROR_JIT_COMPILATION_DISABLED",
}
COMPUTATIONS = {
    "torch": "import torch; assert torch.ones(2, device='cuda').sum() == 2",
    "cupy": "import cupy; assert cupy.ones(2).sum() == 2",
    "jax": "import jax; assert jax.default_backend() == 'gpu' and jax.numpy.ones(2).sum() == 2",
}


def run(*command, **variables):
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def answer_of(*arguments, **variables):
    done = run(sys.executable, *arguments, **variables)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def gpuenv(*arguments, **variables):
    return answer_of("-m", "conda_gpuenv", *arguments, "--json", **variables)


def ask_driver(**variables):
    script = Path(__file__).with_name("ask_driver.py")
    return answer_of(script, *SAMPLES, CUDA_CACHE_DISABLE="1", **variables)


@pytest.fixture(scope="module", autouse=True)
def cards():
    """nvidia-smi's rows. Under run.py a missing card fails, so that no run passes by skipping."""
    stop = pytest.fail if "GPUENV_GPU_TESTS" in os.environ else pytest.skip
    query = ("nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader")
    if not shutil.which("nvidia-smi") or (done := run(*query)).returncode:
        stop("nvidia-smi shows no card")
    if not SAMPLES:
        stop("no samples: run tests/gpu/prepare.py")
    rows = done.stdout.splitlines()
    return list(csv.DictReader(rows, ["name", "capability", "driver"], skipinitialspace=True))


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CONDA_GPUENV_CACHE_DIR", str(tmp_path / "cache"))
    for name in [name for name in os.environ if name.startswith("CONDA_OVERRIDE_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def driver(cards):
    return ask_driver()


@pytest.fixture(scope="module")
def driver_without_jit(cards):
    return ask_driver(CUDA_DISABLE_PTX_JIT="1")


def cuda_of(sample):
    return sample.name.partition("-")[0]


def runs(sample, report):
    if major(cuda_of(sample)) > major(report["cuda"]):
        pytest.skip("the driver is of an earlier CUDA major: prepare with an nvcc of that one")
    outcome = report["outcomes"][str(sample)]
    assert outcome in {"runs", *REFUSALS}
    return outcome == "runs"


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.stem)
def test_our_verdict_is_the_drivers(sample, cards, driver, driver_without_jit):
    kernels = read_contents([sample.with_suffix(".so")]).kernels
    build = Build("sample", "1", "pypi", "linux-64", cuda_of(sample), kernels=kernels)
    machine = Machine("linux-64", (Gpu(Capability.parse(driver["capability"])),), cards[0]["driver"])
    findings = judge_build(build, machine)
    ours = {"runs": not errors(findings), "as machine code": not findings}
    assert ours == {"runs": runs(sample, driver), "as machine code": runs(sample, driver_without_jit)}


@pytest.mark.parametrize("probe", ["NVML", "nvidia-smi"])
def test_detect_agrees_with_nvidia_smi(probe, cards, tmp_path):
    """Each way of asking is tried with the other one hidden."""
    if probe == "NVML":
        found = gpuenv("detect", PATH=str(tmp_path))
    else:
        (tmp_path / "pynvml.py").write_text("raise SystemExit(1)")
        found = gpuenv("detect", PYTHONPATH=f"{tmp_path}{os.pathsep}{os.environ.get('PYTHONPATH', '')}")
    assert found["target"]["driver"] == cards[0]["driver"]
    assert found["cards"] == [{"name": card["name"], "capability": card["capability"]} for card in cards]


def test_the_tables_agree_with_the_card_and_the_driver(cards, driver):
    assert [str(capability_of(card["name"])) for card in cards] == [card["capability"] for card in cards]
    if driver["cuda"] in releases():
        assert cuda_of_driver(cards[0]["driver"]) == driver["cuda"]


def environment_with(sample, prefix):
    """A virtualenv whose PyTorch is the sample and nothing else."""
    venv.create(prefix, symlinks=True)
    [site] = prefix.glob("lib/python*/site-packages")
    files = {
        "torch/__init__.py": b"",
        "torch/version.py": f"cuda = '{cuda_of(sample)}'\n".encode(),
        "torch/lib/libtorch_cuda.so": sample.with_suffix(".so").read_bytes(),
        "torch-2.11.0.dist-info/METADATA": b"Metadata-Version: 2.1\nName: torch\nVersion: 2.11.0\n",
    }
    files["torch-2.11.0.dist-info/RECORD"] = "".join(f"{name},,\n" for name in files).encode()
    for name, content in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_bytes(content)
    return prefix


@pytest.mark.parametrize("loads", [True, False], ids=["a build that loads", "a build that does not"])
def test_the_doctor_judges_for_this_card_and_accepts_its_driver(loads, cards, driver, tmp_path):
    if len({card["capability"] for card in cards}) > 1:
        pytest.skip("the doctor judges for every kind of card, and the samples were loaded on one")
    oldest = [sample for sample in SAMPLES if cuda_of(sample) == cuda_of(SAMPLES[0])]
    fitting = [sample for sample in oldest if "cubin" in sample.name and runs(sample, driver) is loads]
    assert fitting, "prepare with an nvcc that knows this card"
    report = gpuenv("doctor", "-p", environment_with(fitting[0], tmp_path / "env"))
    codes = {finding["code"] for finding in report["findings"]}
    assert report["target"]["driver"] == cards[0]["driver"]
    assert report["target"]["gpus"] == [driver["capability"]]
    faults = codes & {"gpu-unsupported", "driver-too-old", "no-gpu", "stub-driver"}
    assert faults == (set() if loads else {"gpu-unsupported"}), report["findings"]


@pytest.mark.parametrize("name", COMPUTATIONS)
def test_the_doctor_passes_a_framework_that_computes_here(name):
    """Of those that this Python happens to have."""
    if run(sys.executable, "-c", COMPUTATIONS[name]).returncode:
        pytest.skip(f"this Python has no {name} that computes on the card")
    report = gpuenv("doctor", "--run", "-p", sys.prefix)
    assert report["frameworks"][name]["cuda"]
    version = report["frameworks"][name]["version"]
    about_it = [
        finding for finding in report["findings"] if f"{name} {version}" in finding["message"].lower()
    ]
    assert about_it, "the doctor says nothing of its run"
    assert [f for f in about_it if f["severity"] == "error" or f["code"] == "run-failed"] == []


@pytest.fixture(scope="module")
def compat():
    """A folder of NVIDIA's libraries for forward compatibility, and their version."""
    folder = Path(os.environ.get("GPUENV_COMPAT", "/usr/local/cuda/compat"))
    if not (folder / "libcuda.so.1").exists():
        pytest.skip(f"{folder} holds no libcuda; GPUENV_COMPAT names another folder")
    return folder, (folder / "libcuda.so.1").resolve().name.removeprefix("libcuda.so.")


def test_detect_tells_whether_the_systems_forward_compatibility_runs(compat, cards):
    folder, version = compat
    path = f"{folder}{os.pathsep}{os.environ.get('LD_LIBRARY_PATH', '')}"
    findings = gpuenv("detect", LD_LIBRARY_PATH=path)["findings"]
    about_it = [finding for finding in findings if f"libcuda.so.{version}" in finding["message"]]
    assert about_it or version == cards[0]["driver"]
    starts = not run(
        sys.executable, Path(__file__).with_name("ask_driver.py"), LD_LIBRARY_PATH=path
    ).returncode
    assert starts == all(finding["severity"] == "info" for finding in about_it), about_it


def test_an_environment_uses_its_own_libcuda_only_on_a_driver_that_needs_it(compat, cards, tmp_path):
    folder, version = compat
    prefix = environment_with(SAMPLES[0], tmp_path / "env")
    (prefix / "conda-meta").mkdir()
    (prefix / f"conda-meta/cuda-compat-impl-{version}-0.json").write_text("{}")
    (prefix / "cuda-compat").symlink_to(folder)
    wire(prefix)
    code = "import ctypes, torch; assert ctypes.CDLL('libcuda.so.1').cuInit(0) == 0"
    code += "; print(open('/proc/self/maps').read())"
    done = run(prefix / "bin/python", "-c", code)
    assert done.returncode == 0, done.stderr
    expected = version if major(cards[0]["driver"]) in served_branches(version) else cards[0]["driver"]
    assert f"libcuda.so.{expected}" in done.stdout
    # The script must have learnt this very branch, and not merely have failed to.
    asking = (prefix / CHOOSER).read_text().partition("case ")[0] + "echo $branch"
    assert major(run("sh", "-c", asking).stdout) == major(cards[0]["driver"])
