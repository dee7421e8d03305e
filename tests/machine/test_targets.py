import argparse

import pytest
from hypothesis import given
from hypothesis import strategies as st

from conda_gpuenv.api._pipeline.machines import described
from conda_gpuenv.catalog.cards import cards_named, known_cards, unserved
from conda_gpuenv.catalog.cuda import generations
from conda_gpuenv.cli.options import add_machine, read_machine
from conda_gpuenv.machine.host import host_glibc, host_platform
from conda_gpuenv.machine.targets import current_machine, describe_machine
from conda_gpuenv.models.findings import Code, Refusal

SPELLINGS = {
    "3.0": ["GRID K520", "Quadro K4200", "GeForce GTX 780M", "GTX 660 Ti"],
    "3.5": [
        "Tesla K40m",
        "Tesla K20Xm",
        "GeForce GTX TITAN",
        "GTX Titan Black",
        "GeForce GT 710",
        "GTX 780 Ti",
    ],
    "3.7": ["K80", "Tesla K80"],
    "5.0": ["GTX 750 Ti", "GeForce 940MX", "GeForce GTX 960M", "Quadro M2000M", "Quadro K2200", "MX 130"],
    "5.2": ["GeForce GTX TITAN X", "Titan X Maxwell", "Tesla M40 24GB", "Quadro M2000", "GTX 980M", "gtx970"],
    "6.0": ["Tesla P100-PCIE-16GB", "P100", "Quadro GP100"],
    "6.1": [
        "GeForce GTX 1060 6GB",
        "GeForce GTX 1050 Ti with Max-Q Design",
        "1080ti",
        "NVIDIA TITAN X (Pascal)",
        "TITAN Xp COLLECTORS EDITION",
        "P106-100",
        "GRID P40-24Q",
        "sm_61",
        "61",
    ],
    "7.0": ["Tesla V100-PCIE-32GB", "Tesla V100-SXM2-16GB-N", "V100S", "Tesla V100-DGXS-32GB", "TITAN V"],
    "7.5": [
        "T4",
        "RTX 2070 SUPER",
        "2080Ti",
        "TU102 [GeForce RTX 2080 Ti Rev. A]",
        "TU117GLM [Quadro T2000 Mobile / Max-Q Refresh]",
        "GTX 1660S",
        "Quadro RTX 6000",
        "NVIDIA T1000 8GB",
        "Titan RTX",
    ],
    "8.0": [
        "NVIDIA A100-SXM4-80GB",
        "NVIDIA A100 80GB PCIe MIG 1g.10gb",
        "A100-PG509-200",
        "Tesla A100",
        "a100_80g",
        "NVIDIA A800 40GB Active",
        "GRID A100D-40C",
        "8xA100",
        "A800 80GB PCIe LC",
        "A30",
    ],
    "8.6": [
        "NVIDIA GeForce RTX 3060 Laptop GPU",
        "rtx3060ti",
        "RTX-3090",
        "GA106 [GeForce RTX 3060 Lite Hash Rate]",
        "GA102 [GeForce RTX 3090]",
        "GPU 0: NVIDIA A10G (UUID: GPU-1234)",
        "NVIDIA A10-24Q",
        "A6000",
        "Quadro RTX A4000",
        "NVIDIA RTX A2000 12GB",
        "RTX 2050",
        "compute_86",
        "8.6+PTX",
    ],
    "8.9": ["NVIDIA® GeForce RTX™ 4070 Ti SUPER", "RTX 4090 D", "L40S", "L20", "RTX 4000 SFF Ada Generation"],
    "9.0": ["NVIDIA H100 80GB HBM3", "H100 NVL", "H800", "NVIDIA H20-3e", "GH200 144G HBM3e", "sm_90a"],
    "10.0": ["NVIDIA B200", "GB200", "sm_100"],
    "10.3": ["NVIDIA B300 SXM6 AC"],
    "12.0": [
        "RTX 5090 D v2",
        "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition",
        "RTX Pro 4000",
        "120",
    ],
    "12.1": ["NVIDIA GB10", "DGX Spark"],
    "12.2": ["sm_122"],
    "14.0": ["14.0"],
}


def describe(**given):
    return describe_machine(name="lab", where="spec.toml: targets.lab", **given)


def refusal(**given):
    with pytest.raises(Refusal) as caught:
        describe(**given)
    return caught.value


def from_flags(*flags, base=None):
    parser = argparse.ArgumentParser()
    add_machine(parser)
    return described(read_machine(parser.parse_args(flags)), base)


@pytest.mark.parametrize(("capability", "name"), [(c, n) for c, names in SPELLINGS.items() for n in names])
def test_cards_as_people_and_tools_write_them(capability, name):
    assert describe(gpus=[name]).to_json()["gpus"] == [capability]


def test_every_listed_card_is_found_and_has_a_generation():
    for card in known_cards():
        assert card in cards_named(f"NVIDIA {card.name}")
        assert card.capability in generations() or card.capability in unserved()


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("RTX 6000", ["Quadro RTX 6000", "RTX 6000 Ada", "RTX PRO 6000"]),
        ("Titan X", ["5.2", "6.1"]),
        ("GTX 860M", ["3.0", "5.0"]),
    ],
)
def test_an_ambiguous_name_lists_what_it_can_mean(name, choices):
    text = str(refusal(gpus=[name]))
    assert "ambiguous" in text
    assert all(choice in text for choice in choices)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"gpus": ["GTX 3060"]}, 'Did you mean "RTX 3060"'),
        ({"gpus": ["RTX 9999"]}, "unknown card"),
        ({"gpus": ["Radeon RX 580"]}, "is an AMD card"),
        ({"gpus": ["Apple M4"]}, "unknown card"),
        ({"gpus": [""]}, "unknown card"),
        ({"gpus": ["11.8"]}, "not the CUDA version"),
        ({"gpus": ["12.4"]}, 'For a new card, write "sm_124"'),
        ({"driver": "12.2"}, 'the driver is "535"'),
        ({"driver": "latest"}, "not a driver version"),
        ({"platform": "linux-ppc64le"}, "linux-64"),
        ({"platform": "osx-arm64", "gpus": ["A100"]}, "no CUDA for osx-arm64"),
        ({"cpu": True, "gpus": ["A100"]}, "write two targets"),
        ({"glibc": "new"}, "ldd --version"),
    ],
)
def test_a_wrong_value_names_its_key_and_the_cure(given, expected):
    refused = refusal(**given)
    assert refused.findings[0].code is Code.INVALID_SPEC
    assert str(refused).startswith(f"spec.toml: targets.lab.{next(iter(given))}: ")
    assert expected in str(refused)


@pytest.mark.parametrize("name", ["GTX 580", "Quadro 4000", "Jetson AGX Orin", "8.7"])
def test_cards_that_cannot_be_served_are_refused(name):
    assert refusal(gpus=[name]).findings[0].code is Code.GPU_UNSUPPORTED


@given(st.text(), st.text())
def test_any_text_is_a_machine_or_a_refusal(name, driver):
    try:
        assert describe(gpus=[name], driver=driver).gpus
    except Refusal as refused:
        assert "targets.lab" in str(refused)


@pytest.mark.parametrize(
    ("text", "driver"),
    [("535", "535"), ("R535", "535"), ("535.104.05", "535.104.05"), ("31.0.15.3625", "536.25")],
)
def test_drivers(text, driver):
    assert describe(driver=text).driver == driver


def test_what_is_left_out():
    machine = describe(gpus=["T4"])
    assert (machine.driver, machine.platform, machine.glibc) == (None, host_platform(), host_glibc())
    assert describe(platform="win-64").glibc is None


def test_flags_override_a_base():
    base = describe(gpus=["T4"], driver="535", glibc="2.17")
    assert from_flags(base=base) == base
    machine = from_flags("--gpu", "A100,8.9", "--gpu", "H100", base=base)
    assert machine.to_json() == base.to_json() | {"gpus": ["8.0", "8.9", "9.0"]}
    windows = from_flags("--platform", "win-64", base=base)
    assert windows.to_json() == base.to_json() | {"platform": "win-64", "glibc": None}


def test_a_wrong_flag_is_named():
    with pytest.raises(Refusal, match=r"^--gpu: "):
        from_flags("--gpu", "Voodoo")


def test_condas_overrides_describe_a_machine(monkeypatch):
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "12.2")
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA_ARCH", "8.6=0")
    monkeypatch.setenv("CONDA_OVERRIDE_GLIBC", "2.17")
    machine = current_machine().machine.to_json()
    assert (machine["driver"], machine["gpus"], machine["glibc"]) == ("535", ["8.6"], "2.17")
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "new")
    with pytest.raises(Refusal, match=r"^CONDA_OVERRIDE_CUDA: "):
        current_machine()
