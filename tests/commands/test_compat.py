"""Forward compatibility, with stand-ins for the driver and for conda's package."""

from pathlib import Path

import pytest

from conda_gpuenv.catalog.cards import is_data_centre
from conda_gpuenv.machine.targets import describe_machine
from support.fakes import put
from support.gpus import driver_files
from support.native import shared_library
from support.packages import Link
from support.sandbox import codes
from support.workspace import names, said

H100 = '{"NVIDIA H100 80GB HBM3", 9, 0}'
OLD = ("--gpu", "H100", "--driver", "535")
TORCH = 'frameworks.torch = "2.11"\n'
COMPAT = f"{TORCH}cuda.compat = true\n"
WHICH = "import ctypes; print(ctypes.CDLL('libcuda.so.1').branch())"
no_real_driver = pytest.mark.skipif(
    Path("/sys/module/nvidia").exists(), reason="the real driver would answer"
)


def libcuda(folder, version):
    library = shared_library("libcuda.so.1", f"int branch(void) {{ return {version[:3]}; }}")
    return {
        f"{folder}/libcuda.so.{version}": library,
        f"{folder}/libcuda.so.1": Link(f"libcuda.so.{version}"),
    }


@pytest.fixture
def cluster(workspace):
    workspace.torch("2.11.0", "13.0")
    for version in ("575.57.08", "595.45.04"):
        workspace.channel.add("cuda-compat-impl", version, libcuda("cuda-compat", version))
    return workspace


def test_the_refusal_offers_it_and_the_plan_takes_it(cluster):
    code, text = cluster.refusal(TORCH, OLD)
    assert code == "driver-too-old" and "cuda.compat = true gives torch 2.11.0 on CUDA 13.0" in text
    plan = cluster.plan(COMPAT, OLD)
    assert (plan["cuda"], plan["target"]["driver"], names(plan)["cuda-compat-impl"]) == (
        "13.0",
        "535",
        "595.45.04",
    )
    assert "cuda-compat-impl" not in names(cluster.plan(COMPAT, ("--gpu", "H100", "--driver", "580")))


@pytest.mark.parametrize(
    ("gpu", "driver", "reason"),
    [
        ("RTX 4090", "535", "only data-centre cards"),
        ("H100", "550", "no cuda-compat for this card on driver 550"),
    ],
)
def test_it_is_neither_offered_nor_used_where_it_cannot_work(cluster, gpu, driver, reason):
    machine = ("--gpu", gpu, "--driver", driver)
    assert "cuda.compat" not in cluster.refusal(TORCH, machine)[1]
    code, text = cluster.refusal(COMPAT, machine)
    assert code == "driver-too-old" and reason in text


def test_data_centre_cards_are_told_by_name():
    yes = ["T4", "V100", "A10G", "L40S", "H100 PCIe", "GH200", "8.0", "RTX PRO 6000 Blackwell Server Edition"]
    no = ["RTX A6000", "RTX 4090", "TITAN V", "T1000", "GB10"]
    gpus = [describe_machine(name="a", gpus=[name], where="--").gpus[0] for name in (*yes, *no, "8.6")]
    assert list(map(is_data_centre, gpus)) == [*[True] * len(yes), *[False] * len(no), None]


@no_real_driver
def test_each_node_loads_the_libcuda_that_suits_its_driver(cluster):
    cluster.ok("lock", "-f", cluster.spec(COMPAT), *OLD)
    assert codes(cluster.from_lock("--gpu", "RTX 4090", "--driver", "535")) == ["driver-too-old"]
    assert cluster.from_lock(*OLD)["success"]
    assert not codes(cluster.ok("doctor", "-p", cluster.prefix), "warning")
    activate = 'export CONDA_PREFIX=$0; . "$0"/etc/conda/activate.d/*.sh; exec "$@"'
    for driver, expected in (("535.104.05", "595"), ("580.65.06", "580"), ("610.43.02", "610")):
        node = put(
            cluster.sandbox.folder / driver,
            {"nvidia-smi": f"#!/bin/sh\necho {driver}", **libcuda(".", driver)},
        )
        (node / "nvidia-smi").chmod(0o755)
        shell = {"PATH": f"{node}:/usr/bin:/bin", "LD_LIBRARY_PATH": str(node)}
        python = [cluster.prefix / "bin/python", "-c"]
        for command in (
            [*python, f"import torch; {WHICH}"],
            ["bash", "-c", activate, cluster.prefix, *python, WHICH],
        ):
            assert cluster.sandbox.run(*command, env=shell, check=True).stdout.strip() == expected


def container(cluster, configure, cards, compat):
    driver = put(cluster.sandbox.folder / "driver", driver_files(cards) | libcuda("compat", compat))
    configure(LD_LIBRARY_PATH=f"{driver}/compat:{driver}")


def test_a_container_that_has_it_is_recognised(cluster, configure):
    container(cluster, configure, H100, "580.95.05")
    assert "gives CUDA 13.0" in said(cluster.ok("detect"))
    spec = cluster.spec(TORCH)
    plan = cluster.ok("create", "-f", spec, "-p", cluster.prefix, "-y", "--no-check")["plans"][0]
    assert plan["cuda"] == "13.0" and "cuda-compat-impl" not in names(plan)
    assert not codes(cluster.run("doctor", "-p", cluster.prefix))


@pytest.mark.parametrize(
    ("cards", "compat", "cause"),
    [
        (H100, "525.60.13", "older than driver 535"),
        ('{"RTX 4090", 8, 9}', "580.95.05", "only data-centre cards"),
    ],
)
def test_a_containers_libraries_that_cannot_work_are_named(cluster, configure, cards, compat, cause):
    container(cluster, configure, cards, compat)
    answer = cluster.ok("detect")
    assert codes(answer, "warning") == ["library-mismatch"] and cause in said(answer)


def test_the_doctor_and_a_lock_offer_it_too(cluster):
    new = ("--gpu", "H100", "--driver", "580")
    cluster.ok("lock", "-f", cluster.spec(TORCH), *new)
    assert "cuda.compat = true" in said(cluster.from_lock(*OLD))
    assert cluster.from_lock(*new)["success"]
    assert "cuda.compat = true" in said(cluster.run("doctor", "-p", cluster.prefix, *OLD))
    assert "cuda.compat" not in said(
        cluster.run("doctor", "-p", cluster.prefix, "--gpu", "RTX 4090", *OLD[2:])
    )
