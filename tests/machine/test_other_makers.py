"""A card that is not NVIDIA's is told so, with where its builds are."""

import pytest

from conda_gpuenv.catalog.cards import known_cards, other_maker
from conda_gpuenv.machine import detection, probes
from conda_gpuenv.models.findings import Refusal
from support.fakes import machine


@pytest.mark.parametrize(
    "name", ["AMD Radeon RX 6700 XT", "RX7900XTX", "Instinct MI300X", "MI250", "gfx1100"]
)
def test_an_amd_card_is_sent_to_rocm(name):
    with pytest.raises(Refusal, match=r"AMD card.*only NVIDIA.*ROCm"):
        machine(name)


def test_no_nvidia_card_is_taken_for_anothers():
    assert [card.name for card in known_cards() if other_maker(card.name)] == []


def test_a_machine_with_only_an_amd_card_is_not_told_to_install_nvidias_driver(tmp_path, monkeypatch):
    monkeypatch.setattr(detection, "PCI_DEVICES", tmp_path)
    monkeypatch.setattr(probes, "WSL_FOLDER", tmp_path / "none")
    for probe in ("ask_nvml", "ask_smi"):
        monkeypatch.setattr(probes, probe, lambda: None)
    (tmp_path / "card").mkdir()
    (tmp_path / "card/class").write_text("0x030000\n")
    (tmp_path / "card/vendor").write_text("0x1002\n")
    (finding,) = detection.detect_with_slots().detection.findings
    assert "ROCm" in finding.hint and "driver" not in finding.hint
