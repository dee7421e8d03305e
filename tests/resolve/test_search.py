"""The solver chooses among the builds that the rules leave, and the log shows each attempt."""

import logging

import pytest

from support.packages import LINUX_WHEEL, PYTHON
from support.sandbox import codes
from support.workspace import AMPERE, names, said

TORCH = 'frameworks.torch = "*"\n'
CUDA_12_DRIVER = ("--gpu", "A100", "--driver", "550")


@pytest.fixture
def attempts(caplog):
    caplog.set_level(logging.INFO, "conda_gpuenv")
    logger = logging.getLogger("conda_gpuenv.resolve.attempt.steps")  # conda stops records short of the root
    logger.addHandler(caplog.handler)
    yield lambda: list(dict.fromkeys(r.getMessage() for r in caplog.records if r.name == logger.name))
    logger.removeHandler(caplog.handler)


@pytest.mark.parametrize("listed", ["", TORCH])
def test_a_dependency_that_pins_its_framework_costs_one_attempt(workspace, attempts, listed):
    for minor in range(5, 11):
        workspace.torch(f"2.{minor}.0")
    workspace.wheel("server", "0.1", "torch>=2")
    workspace.wheel("server", "3.0", "torch==2.6.0")
    plan = workspace.plan(listed + 'dependencies.pip = ["server"]')
    assert (names(plan)["server"], names(plan)["torch"]) == ("3.0", "2.6.0")
    assert attempts() == [f"Trying torch 2.6.0 for CUDA 12.8 (pypi) on Python {PYTHON}"]


def test_the_solver_backtracks_to_a_release_whose_framework_runs(workspace, attempts):
    workspace.torch("2.8.0", "12.8")
    workspace.torch("2.10.0", "12.8")
    workspace.torch("2.11.0", "13.0")
    workspace.wheel("server", "2.0", "torch==2.8.0")
    workspace.wheel("server", "3.0", "torch==2.11.0")
    plan = workspace.plan('dependencies.pip = ["server"]', CUDA_12_DRIVER)
    assert (names(plan)["server"], names(plan)["torch"], len(attempts())) == ("2.0", "2.8.0", 1)


def test_a_build_that_fails_later_is_struck_out_and_the_solver_chooses_again(workspace):
    for version in ("1.0", "2.0"):
        workspace.wheel("shared", version)
    workspace.torch("2.8.0", requires=["shared<2"])
    workspace.torch("2.9.0", requires=["shared<2"])
    workspace.torch("2.10.0", requires=["shared>=2"])
    workspace.wheel("app", "1.0", "torch!=2.9.0", "shared<2")
    assert names(workspace.plan(TORCH + 'dependencies.pip = ["app"]'))["torch"] == "2.8.0"


def test_an_extension_is_taken_in_the_version_that_a_dependency_pins(workspace):
    workspace.torch("2.11.0", "13.0")
    for version in ("2.11.0", "2.11.1"):
        workspace.wheel("torchaudio", version, "torch>=2.11")
    workspace.wheel("speech", "1.0", "torchaudio==2.11.0")
    assert names(workspace.plan('dependencies.pip = ["speech"]'))["torchaudio"] == "2.11.0"


def test_cuda_11_7_on_ada_is_planned_with_a_warning_only_where_it_is_pinned(workspace):
    ada = ("--gpu", "RTX 4090", "--driver", "550")
    workspace.wheel("numpy", "1.26.4")
    workspace.torch("2.0.1", "11.7")
    workspace.torch("1.13.1", "11.8")
    answer = workspace.ok("plan", "-f", workspace.spec('frameworks.torch = "2.0"'), *ada)
    assert (answer["plans"][0]["cuda"], codes(answer, "warning")) == ("11.7", ["gpu-unsupported"])
    assert "11.8" in said(answer)
    assert workspace.plan(TORCH, ada)["cuda"] == "11.8"


def test_a_cuda_minor_later_than_the_catalog_is_planned(workspace):
    workspace.split_cuda("13.0", "13.9")
    assert workspace.plan('cuda.version = "13.9"', ("--gpu", "H100", "--driver", "700"))["cuda"] == "13.9"


def test_an_old_name_of_cupy_is_judged(workspace):
    workspace.cuda_11().wheel("cupy-cuda110", "10.6.0", tag=LINUX_WHEEL)
    spec = 'dependencies.pip = ["cupy-cuda110"]'
    assert workspace.refusal(spec, ("--gpu", "RTX 5090", "--driver", "580"))[0] == "gpu-unsupported"


@pytest.mark.parametrize("line", ["torch==2.11.0+cpu", "torchvision==0.26.0+cpu"])
def test_a_cpu_pin_is_not_overruled_in_silence(workspace, line):
    workspace.torch("2.11.0", "13.0")
    workspace.wheel("torchvision", "0.26.0", "torch==2.11.0")
    answer = workspace.ok("plan", "-f", workspace.spec(f'dependencies.pip = ["{line}"]'), *AMPERE)
    assert (codes(answer, "warning"), line in said(answer)) == (["cpu-build"], True)
