import pytest

from support.fakes import FakeEnvironment


@pytest.fixture(autouse=True)
def plain_shell(tmp_path, monkeypatch):
    """A caller with no GPU, no profile, no active environment and no library path."""
    for name in (
        "LD_LIBRARY_PATH",
        "LD_PRELOAD",
        "CONDA_PREFIX",
        "VIRTUAL_ENV",
        "_GPUENV_ADDED",
        "XLA_FLAGS",
        "CUDA_VISIBLE_DEVICES",
        "CUDA_DEVICE_ORDER",
        "PYTHONNOUSERSITE",
        "PYTHONUSERBASE",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr("conda_gpuenv.doctor.loading.shell._SYSTEM_PROFILES", ())


@pytest.fixture
def conda_env(tmp_path):
    return FakeEnvironment(tmp_path / "my env", conda=True)


@pytest.fixture
def virtualenv(tmp_path):
    return FakeEnvironment(tmp_path / "my venv")
