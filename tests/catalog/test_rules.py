"""The rules at the edges of the tables: cards newer than their CUDA, reported faults, and what comes next."""

import io
from dataclasses import replace

import pytest

from conda_gpuenv.catalog.cards import capability_of
from conda_gpuenv.catalog.cuda import cuda_of_driver, generation_of, majors, paired_driver, releases
from conda_gpuenv.catalog.frameworks import Vendor, frameworks
from conda_gpuenv.catalog.lookup import find_build
from conda_gpuenv.catalog.rules import judge_build, judge_cuda, judge_cuda_match, judge_machine
from conda_gpuenv.doctor.logs.causes import diagnose
from conda_gpuenv.models.kernels import Kernels
from conda_gpuenv.models.machine import Capability, Gpu, Machine
from conda_gpuenv.models.versions import numbers
from support.fakes import FakeEnvironment, toolkit

REFUSED, WARNED = [("error", "gpu-unsupported")], [("warning", "gpu-unsupported")]
PTX = ("warning", "ptx-only")


def machine(capability, driver="620"):
    return Machine("linux-64", (Gpu(Capability.parse(capability)),), driver)


def explain(log):
    return diagnose(io.BytesIO(log.encode()))


def verdicts(findings):
    return [(finding.severity.value, finding.code.value) for finding in findings]


@pytest.mark.parametrize(
    ("capability", "cuda", "expected"),
    [
        ("8.9", "11.0", REFUSED),
        ("8.9", "11.1", WARNED),
        ("8.9", "11.7.1", WARNED),
        ("8.9", "11.8", []),
        ("9.0", "11.7", REFUSED),
        ("12.0", "12.6", REFUSED),
        ("12.1", "12.8", WARNED),
        ("10.7", "13.2", WARNED),
        ("10.7", "13.4", []),
        # Not in the table.
        ("12.5", "12.6", REFUSED),
        ("12.5", "13.2", []),
        ("15.0", "11.8", REFUSED),
        ("15.0", "13.2", []),
    ],
)
def test_a_cuda_release_on_a_card(capability, cuda, expected):
    assert verdicts(judge_cuda(cuda, machine(capability))) == expected


def test_adas_warning_names_the_cuda_that_knows_it():
    [finding] = judge_cuda("11.3", machine("8.9"))
    assert "before CUDA 11.8" in finding.message
    assert finding.hint == "Use CUDA 11.8 or later."


def test_ada_still_needs_its_own_driver():
    [finding] = judge_machine(machine("8.9", driver="515.65"))
    assert (finding.is_error, finding.needed) == (True, "520")


def test_the_doctor_only_warns_of_adas_old_cuda(tmp_path):
    environment = FakeEnvironment(tmp_path / "env", conda=True).with_paddle(cuda="11.7")
    environment.conda("cudatoolkit", "11.7.1", toolkit())
    findings = environment.examine("RTX 4090", driver="535").findings
    assert [verdict for verdict in verdicts(findings) if "gpu-unsupported" in verdict] == WARNED


def test_explain_blames_adas_old_cuda_only_for_what_it_causes():
    log = "GPU Compute Capability: 8.9, Driver API Version: 12.2, Runtime API Version: 11.7\n"
    assert not any(finding.is_error for finding in explain(log).findings)
    cause = explain(f"{log}nvrtc: error: invalid value for --gpu-architecture (-arch)").findings[0]
    assert cause.is_error
    assert "CUDA 11.8 or later" in cause.hint


@pytest.mark.parametrize("capability", ["1.0", "7.1", "8.1", "9.5", "11.8"])
def test_no_card_is_expected_in_a_closed_major(capability):
    assert generation_of(Capability.parse(capability)) is None


@pytest.mark.parametrize(
    ("version", "capability", "expected"),
    [
        ("2.16.2", "12.0", [PTX, ("error", "broken-build")]),
        ("2.20.0", "12.0", [PTX, ("error", "broken-build")]),
        ("2.21.0", "12.0", [PTX, ("warning", "broken-build")]),
        ("2.22.0.dev20260309", "12.0", [PTX, ("warning", "broken-build")]),
        ("2.20.0", "10.0", [PTX]),
        ("2.20.0", "8.9", []),
    ],
)
def test_reports_on_tensorflows_ptx(version, capability, expected):
    build = find_build("tensorflow", version, "pypi", "linux-64")
    assert verdicts(judge_build(build, machine(capability))) == expected


def test_a_report_on_ptx_spares_a_build_with_kernels_and_other_frameworks():
    build = find_build("tensorflow", "2.20.0", "pypi", "linux-64")
    assert judge_build(replace(build, kernels=Kernels(("120",))), machine("12.0")) == []
    assert verdicts(judge_build(replace(build, package="jax"), machine("12.0"))) == [PTX]


@pytest.mark.parametrize(("driver", "cuda"), [("595.58", "13.2"), ("610.43.02", "13.3"), ("615", "13.4")])
def test_recent_drivers(driver, cuda):
    assert (cuda_of_driver(driver), paired_driver(cuda)) == (cuda, driver[:3])


def test_a_later_minor_runs_on_its_majors_driver_but_its_ptx_does_not():
    major, minor = numbers(releases()[-1])
    last_driver, cuda = paired_driver(releases()[-1]), f"{major}.{minor + 2}"
    assert judge_cuda(cuda, machine("9.0", paired_driver(f"{major}.0"))) == []
    build = replace(
        find_build("torch", "2.16.0", "pypi", "linux-64"), cuda=cuda, kernels=Kernels((), ("80",))
    )
    [finding] = judge_build(build, machine("9.0", last_driver))
    assert int(finding.needed) == int(last_driver) + 10
    assert verdicts(judge_build(build, machine("9.0", "990"))) == [PTX]


def test_a_later_major_is_refused_on_known_drivers_and_a_last_resort_on_later_ones():
    cuda = f"{majors()[-1] + 1}.0"
    known = machine("9.0", paired_driver(releases()[-1]))
    assert verdicts(judge_cuda(cuda, known)) == [("error", "driver-too-old")]
    assert verdicts(judge_cuda(cuda, machine("9.0", "990"))) == [("warning", "driver-too-old")]


def test_later_index_tags():
    assert Vendor("v", tags=("cu137", "cu126")).later_tags == ("cu138", "cu139", "cu140")
    assert Vendor("v", channel="c").later_tags == ()


@pytest.mark.parametrize(
    ("name", "capability"),
    [
        ("NVIDIA GeForce RTX 5040 Laptop GPU", "12.0"),
        ("NVIDIA RTX PRO 5500 Blackwell Workstation Edition", "12.0"),
        ("RTX 8000 Ada Generation", "8.9"),
        ("RTX A3500", "8.6"),
        ("Quadro RTX 8000", "7.5"),
        ("RTX 6090", None),
        ("RTX PRO 5500", None),
        ("RTX 5099", None),
    ],
)
def test_a_series_tells_a_new_cards_capability(name, capability):
    assert capability_of(name) == (capability and Capability.parse(capability))


@pytest.mark.parametrize(
    ("built_for", "cuda", "suits"),
    [("10.2", "10.2", True), ("11.0", "11.0", True), ("11.0", "11.8", False), ("11.3", "11.8", True)],
)
def test_cupys_early_wheels_need_their_own_cuda(built_for, cuda, suits):
    build = replace(find_build("cupy", "12.3.0", "pypi", "linux-64", cuda="11.2"), cuda=built_for)
    assert (judge_cuda_match(build, cuda) == []) is suits


@pytest.mark.parametrize(
    ("platform", "channel", "limits"),
    [
        ("linux-64", "pytorch", ["mkl <2024.1"]),
        ("linux-64", "https://mirror.example/anaconda/cloud/pytorch/", ["mkl <2024.1"]),
        ("linux-64", "conda-forge", []),
        ("linux-64", None, []),
        ("win-64", "pytorch", []),
    ],
)
def test_only_the_pytorch_channels_builds_cap_mkl(platform, channel, limits):
    needs = [need for need in frameworks()["torch"].needs if need.applies_to("2.5.1", platform, channel)]
    assert [limit for need in needs for limit in need.limits] == limits
    assert any(need.python for need in needs) is (channel is None)
