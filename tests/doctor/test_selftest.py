"""The verdicts of --run, on a stand-in for Paddle; the computations, on the frameworks' CPU builds."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from conda_gpuenv.catalog import DATA
from conda_gpuenv.catalog.frameworks import frameworks
from conda_gpuenv.cli import main
from conda_gpuenv.doctor.run.selftest import STEPS, compute
from conda_gpuenv.prefix.wiring import wire
from support.fakes import finding, put, troubles
from support.gpus import GTX_1060, PADDLE, RTX_3060, driver_files


def run(fake_env, fault="", **options):
    fake_env.with_paddle(code=PADDLE.format(fault=fault)).with_library_wheels()
    wire(fake_env.prefix)
    return fake_env.examine("RTX 3060", run=True, **options)


def test_right_values_on_the_gpu_pass(virtualenv):
    examination = run(virtualenv, "print('a banner')")
    assert troubles(examination) == []
    assert "correctly on Place(gpu:0)" in finding(examination, "note")


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("def result(step, values): return [0] * len(values)", "computed zeros in the fill"),
        ("def result(s, v): return [float('nan')] * len(v) if s == 'matmul' else v", "wrong values"),
        ("def result(step, values): return values[:-1]", "wrong values"),
        ("def result(s, v): return os.abort() if s == 'convolution' else v", "(Aborted) in the convolution"),
        ("raise ImportError('libcudnn.so.8: cannot open shared object file')", "libcudnn.so.8"),
        ("sys.exit(0)", "exit status 0 in the import"),
        ("place = 'Place(cpu)'", "fell back to the CPU"),
    ],
)
def test_each_way_to_fail_is_a_finding(virtualenv, fault, said):
    examination = run(virtualenv, fault)
    assert troubles(examination) == ["run-failed"]
    assert said in finding(examination, "run-failed")


def test_a_hang_ends_with_all_its_processes(virtualenv, tmp_path):
    note = tmp_path / "pid"
    fault = f"open({str(note)!r}, 'w').write(str(subprocess.Popen(['sleep', '600']).pid)); time.sleep(600)"
    assert "hung in the import" in finding(run(virtualenv, fault, time_limit=4), "run-failed")
    state = Path("/proc", note.read_text(), "stat")
    assert not state.exists() or state.read_text().split()[2] == "Z"


def test_hidden_gpus_are_named_as_the_cause(virtualenv, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "unset CUDA_VISIBLE_DEVICES" in finding(run(virtualenv, "place = 'cpu'"), "run-failed")


PCI = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


@pytest.mark.parametrize(
    ("variables", "tried"),
    [
        ({}, ["1 PCI_BUS_ID", "3 PCI_BUS_ID"]),
        ({**PCI, "CUDA_VISIBLE_DEVICES": "3,2,1"}, ["3 PCI_BUS_ID", "2 PCI_BUS_ID"]),
        ({**PCI, "CUDA_VISIBLE_DEVICES": "2,-1,3"}, ["2 PCI_BUS_ID"]),
        ({**PCI, "CUDA_VISIBLE_DEVICES": "2,7,3"}, ["2 PCI_BUS_ID"]),
        ({"CUDA_VISIBLE_DEVICES": "2, 1"}, ["2 None", "1 None"]),
        ({"CUDA_VISIBLE_DEVICES": "GPU-8932f937,GPU-77aa"}, ["GPU-8932f937 None", "GPU-77aa None"]),
        ({"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, ["NoDevFiles None"]),
    ],
)
def test_one_visible_card_of_each_kind_is_tried(virtualenv, tmp_path, monkeypatch, capsys, variables, tried):
    # The first has fallen off the bus, and keeps its index.
    driver = put(tmp_path / "driver", driver_files(", ".join(["{0}", RTX_3060, RTX_3060, GTX_1060])))
    for name, value in {"LD_LIBRARY_PATH": str(driver), **variables}.items():
        monkeypatch.setenv(name, value)
    log = tmp_path / "tried"
    fault = f"""
card = os.environ["CUDA_VISIBLE_DEVICES"]
print(card, os.environ.get("CUDA_DEVICE_ORDER"), file=open({str(log)!r}, "a"))
def result(step, values): return [0] * len(values) if card == "3" else values
"""
    wire(virtualenv.with_paddle(code=PADDLE.format(fault=fault)).with_library_wheels().prefix)
    status = main(["doctor", "-p", str(virtualenv.prefix), "--run", "--json"])
    assert log.read_text().splitlines() == tried
    assert status == ("3 PCI_BUS_ID" in tried)
    if status:
        message = json.loads(capsys.readouterr().out)["findings"][0]["message"]
        assert message.startswith("With GPU 3, NVIDIA GeForce GTX 1060") and "zeros" in message


def test_the_driver_outlives_the_active_environment_that_put_it_on_the_path(
    virtualenv, tmp_path, monkeypatch
):
    driver = str(put(tmp_path / "driver", driver_files()))
    active = put(
        tmp_path / "active", {"conda-meta/state": json.dumps({"env_vars": {"LD_LIBRARY_PATH": driver}})}
    )
    monkeypatch.setenv("CONDA_PREFIX", str(active))
    monkeypatch.setenv("LD_LIBRARY_PATH", driver)
    assert troubles(run(virtualenv, "import ctypes; ctypes.CDLL('libcuda.so.1')")) == []


def test_without_run_nothing_is_imported_and_that_is_said(virtualenv, tmp_path):
    virtualenv.with_paddle(code=f"open({str(tmp_path / 'imported')!r}, 'w')")
    assert "Nothing was run on a GPU" in finding(virtualenv.examine("RTX 3060"), "note")
    assert not (tmp_path / "imported").exists()


@pytest.mark.parametrize("name", frameworks())
def test_every_framework_has_every_step(name):
    source = (DATA / "packages" / f"{name}_selftest.py").read_text()
    assert all(f"\ndef {step.name}(" in source for step in STEPS)


# CuPy has no CPU build, but it copies NumPy's and SciPy's functions.
CUPY = {
    "cupy.py": "from numpy import asarray, full",
    "cupyx/scipy/signal.py": "from scipy.signal import correlate2d",
}


@pytest.mark.registry
@pytest.mark.parametrize(
    ("name", "packages"),
    [
        ("onnxruntime", ["onnxruntime"]),
        ("cupy", ["numpy>=2", "scipy"]),
        pytest.param("jax", ["jax"], marks=pytest.mark.real),
        pytest.param("paddle", ["paddlepaddle", "setuptools"], marks=pytest.mark.real),
        pytest.param("tensorflow", ["tensorflow-cpu"], marks=pytest.mark.real),
        pytest.param("torch", ["torch"], marks=pytest.mark.real),
    ],
)
def test_the_computations_on_a_cpu(virtualenv, name, packages):
    python = virtualenv.prefix / "bin/python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
    subprocess.run([*install, *packages], check=True)
    if name == "cupy":
        put(virtualenv.site, CUPY)
    outcome = compute(python, name, {**os.environ, "CUDA_VISIBLE_DEVICES": ""}, 600)
    assert outcome.status == 0, outcome.output
    assert [values for values, _ in outcome.answers[1:]] == [pytest.approx(step.expected) for step in STEPS]
    assert all("cpu" in device.lower() for _, device in outcome.answers[1:])
    shutil.rmtree(virtualenv.prefix)
