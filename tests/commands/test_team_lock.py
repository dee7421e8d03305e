"""One lock for machines with a card, without one, and Macs. A Mac is imitated: only its name differs."""

import platform
from pathlib import Path

import pytest

from conda_gpuenv.lockfile import read_lock
from conda_gpuenv.machine import detection, probes
from support.packages import LINUX_WHEEL, SITE_PACKAGES, WheelIndex
from support.sandbox import codes
from support.workspace import PASCAL, names, said

TEAM = """
frameworks.torch = "*"
dependencies = { conda = ["table"], pip = ["app", "metal; sys_platform == 'darwin'"] }
targets.mac = { cpu = true, platform = "osx-arm64" }
targets.ci = { cpu = true, platform = "linux-64" }
targets.cluster = { gpus = ["A100"], driver = "535", platform = "linux-64" }
"""
CPU_TORCH = {"torch/__init__.py": "", "torch/version.py": "cuda = None\n"}


def mac_tag(release="11_0"):
    return f"py3-none-macosx_{release}_arm64"


@pytest.fixture
def workspace(workspace, configure, monkeypatch):
    """The cluster's driver is too old for the newest torch, which the other targets could have."""
    workspace.torch("2.7.1", "12.6")
    workspace.torch("2.11.0", "13.0")
    workspace.channel.add_python("osx-arm64")
    for version in ("2.7.1", "2.11.0"):
        workspace.index.add("torch", version, CPU_TORCH, tag=mac_tag("14_0"))
        workspace.index.add("torch", f"{version}+cpu", CPU_TORCH, tag=LINUX_WHEEL)
    workspace.python_package("table", "1.0")
    for version in ("1.0", "2.0"):
        workspace.python_package("table", version, subdir="osx-arm64", build="mac", depends=["__osx >=11"])
    for version, tag in [("1.0", LINUX_WHEEL), ("1.0", mac_tag()), ("2.0", mac_tag())]:
        workspace.wheel("app", version, tag=tag)
    workspace.wheel("metal", "1.0", tag=mac_tag())
    workspace.wheel("metal", "2.0", tag=mac_tag("26_0"))
    workspace.spec(TEAM)
    monkeypatch.setattr(probes, "ask_nvml", lambda: None)
    monkeypatch.setattr(probes, "ask_smi", lambda: None)
    monkeypatch.setattr(detection, "PCI_DEVICES", Path("no-devices"))
    return workspace


@pytest.fixture
def become_a_mac(configure, monkeypatch):
    def become(release):
        for module in ("machine.detection", "machine.targets", "prefix.environment", "resolve.uv.solver"):
            monkeypatch.setattr(f"conda_gpuenv.{module}.host_platform", lambda: "osx-arm64")
        monkeypatch.setattr(platform, "mac_ver", lambda: (release, ("", "", ""), "arm64"))
        configure(CONDA_SUBDIR="osx-arm64")

    return become


def lock(workspace, *flags):
    answer = workspace.ok("lock", "-f", "spec.toml", *flags)
    return {plan["target"]["name"]: plan for plan in answer["plans"]}


def chosen(answer):
    assert answer["success"], said(answer)
    return answer["plans"][0]["target"]["name"]


def test_cpu_targets_follow_the_gpu_targets_versions(workspace):
    plans = lock(workspace)
    for plan in plans.values():
        assert plan["frameworks"]["torch"]["version"] == "2.7.1"
        assert (names(plan)["table"], names(plan)["app"]) == ("1.0", "1.0")
    assert {name: plan["cuda"] for name, plan in plans.items()} == {
        "cluster": "12.6",
        "ci": None,
        "mac": None,
    }
    assert names(plans["ci"])["torch"] == "2.7.1+cpu"
    assert not [name for name in names(plans["ci"]) | names(plans["mac"]) if "nvidia" in name]
    assert [names(plan).get("metal") for plan in plans.values()].count("1.0") == 1
    mac = read_lock(Path("spec.lock")).targets["mac"]
    assert not [package for package in mac.pip if "linux" in package.filename]
    assert {package.subdir for package in mac.conda} == {"osx-arm64"}
    assert lock(workspace, "--upgrade", "--target", "mac")["mac"]["packages"] == plans["mac"]["packages"]


def test_a_version_that_a_platform_lacks_gives_way_alone_and_is_named(workspace):
    (workspace.index.folder / f"torch/torch-2.7.1-{mac_tag('14_0')}.whl").unlink()
    workspace.index.relist("torch")
    workspace.python_package("chart", "1.0")
    workspace.python_package("chart", "1.0", subdir="osx-arm64", depends=["missing"])
    workspace.python_package("chart", "2.0", subdir="osx-arm64")
    answer = workspace.ok("plan", "-f", workspace.spec(TEAM.replace('"table"', '"chart", "table"')))
    mac = names(answer["plans"][0])
    assert [mac[name] for name in ("torch", "chart", "table", "app")] == ["2.11.0", "2.0", "1.0", "1.0"]
    assert "torch 2.11.0 instead of 2.7.1" in said(answer)


def test_the_vendors_cpu_index_serves_a_cpu_target(workspace, configure):
    for wheel in (workspace.index.folder / "torch").glob("*+cpu*"):
        wheel.unlink()
    workspace.index.relist("torch")
    vendor = WheelIndex(workspace.sandbox.folder / "vendor/cpu")
    vendor.add("torch", "2.7.1+cpu", CPU_TORCH, tag=LINUX_WHEEL)
    workspace.torch("2.7.1+cu126", "12.6", index=WheelIndex(vendor.folder.with_name("cu126")))
    workspace.spec(f'{TEAM}sources.vendor-indexes.pytorch = "{vendor.folder.parent.as_uri()}"')
    assert names(lock(workspace)["ci"])["torch"] == "2.7.1+cpu"
    assert chosen(workspace.from_lock()) == "ci"


def test_a_machine_without_a_card_gets_the_cpu_plan_and_can_move_to_the_gpu_plan(workspace):
    lock(workspace)
    answer = workspace.from_lock()
    assert chosen(answer) == "ci"
    assert "--target cluster" in said(answer)
    assert workspace.output("from torch.version import cuda; print(cuda)") == "None"
    update = ("update", "--lock", "spec.lock", "-p", workspace.prefix, "-y")
    assert chosen(workspace.run(*update)) == "ci"
    assert chosen(workspace.run(*update, "--target", "cluster", "--dry-run")) == "cluster"


def test_a_machine_with_a_card_never_gets_the_cpu_plan_unasked(workspace, configure, monkeypatch):
    lock(workspace)
    assert chosen(workspace.from_lock("--dry-run", "--gpu", "RTX 3060", "--driver", "550")) == "cluster"
    refused = workspace.from_lock("--dry-run", *PASCAL)
    assert codes(refused)[0] == "gpu-unsupported"
    assert "--cpu" in said(refused)
    assert chosen(workspace.from_lock("--dry-run", "--cpu", *PASCAL)) == "ci"

    def broken():
        raise probes.ProbeFailed("said: Driver/library version mismatch")

    monkeypatch.setattr(probes, "ask_nvml", broken)
    assert codes(workspace.from_lock("--dry-run")) == ["no-gpu"]

    configure(CONDA_OVERRIDE_CUDA="12.4", CONDA_OVERRIDE_CUDA_ARCH="8.6")
    assert chosen(workspace.from_lock("--dry-run")) == "cluster"
    lock(workspace, "--cpu")
    assert codes(workspace.from_lock("--dry-run"), "warning") == ["cpu-build"]


def test_check_fails_when_a_target_turns_into_a_cpu_target_and_writes_nothing(workspace):
    lock(workspace)
    before = Path("spec.lock").read_bytes()
    workspace.ok("lock", "-f", "spec.toml", "--check")
    workspace.spec(TEAM.replace('gpus = ["A100"], driver = "535"', "cpu = true"))
    status, printed = workspace.text("lock", "-f", "spec.toml", "--check")
    assert (status, Path("spec.lock").read_bytes()) == (1, before)
    assert "lock-outdated" in printed.out + printed.err


def test_a_mac_detects_itself_locks_for_all_and_takes_its_own_plan(workspace, become_a_mac):
    become_a_mac("15.1")
    assert 'cpu = true\nplatform = "osx-arm64"' in workspace.text("detect")[1].out
    workspace.spec(TEAM.replace('"535", platform = "linux-64"', '"535"'))
    assert lock(workspace)["cluster"]["target"]["platform"] == "linux-64"
    assert chosen(workspace.from_lock("--dry-run")) == "mac"
    become_a_mac("13.6")
    assert "torch needs macOS 14.0, and this Mac has 13.6" in said(workspace.from_lock("--dry-run"))


def test_a_mac_installs_with_no_cuda_wiring(workspace, become_a_mac):
    workspace.python_package("pytorch", "2.7.1", module="torch", subdir="osx-arm64", build="cpu_generic")
    workspace.python_package("numpy", "2.2.0", subdir="osx-arm64")
    workspace.wheel("pure", "1.0")
    become_a_mac("15.1")
    spec = 'frameworks.torch.source = "conda"\ndependencies.pip = ["pure"]\nvariables.A = "b"'
    assert workspace.create(spec, ())["plans"][0]["cuda"] is None
    assert workspace.output("import torch, pure; print(pure.VERSION)") == "1.0"
    assert "FrameworkWatcher({}," in (workspace.prefix / SITE_PACKAGES / "_conda_gpuenv.pth").read_text()
    assert not (workspace.prefix / "lib/gpuenv").exists()
    assert "export A=b" in next(workspace.prefix.glob("etc/conda/activate.d/*.sh")).read_text()
    assert not codes(workspace.ok("doctor", "-p", workspace.prefix), "warning")
