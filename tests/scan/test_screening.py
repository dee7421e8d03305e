"""No tag keeps a package with GPU code from being judged, and pure wheels cost little."""

import os

import pytest

from support.fakes import FakeEnvironment, troubles
from support.native import shared_library
from support.packages import SITE_PACKAGES
from support.workspace import AMPERE, said

HOPPER_ONLY = {"quux/__init__.py": "", "quux/libk.so": shared_library("libk.so", cubins=("90",))}


def lock(workspace, text):
    return workspace.run("lock", "-f", workspace.spec(text), *AMPERE)


@pytest.mark.parametrize("padding", [0, 1_100_000])
def test_a_wheel_for_any_platform_is_judged(workspace, padding):
    workspace.index.add("quux", "1.0", HOPPER_ONLY | {"quux/data": os.urandom(padding)})
    assert "quux 1.0 has no kernels for RTX 3060" in said(lock(workspace, 'dependencies.pip = ["quux"]'))


@pytest.mark.parametrize("depends", [[], ["cuda-version"]])
def test_a_noarch_package_is_judged(workspace, depends):
    workspace.split_cuda("12.8")
    files = {f"site-packages/{name}": content for name, content in HOPPER_ONLY.items()}
    workspace.channel.add("quux", "1.0", files, depends=depends, subdir="noarch", noarch="python")
    assert "quux 1.0 has no kernels for RTX 3060" in said(lock(workspace, 'dependencies.conda = ["quux"]'))


def test_the_doctor_judges_a_noarch_package_too(tmp_path):
    files = {f"{SITE_PACKAGES}/{name}": content for name, content in HOPPER_ONLY.items()}
    environment = FakeEnvironment(tmp_path / "env", conda=True).conda("quux", "1.0", files)
    record = environment.prefix / "conda-meta/quux-1.0-0.json"
    record.write_text(record.read_text().replace("{", '{"subdir": "noarch", "channel": "lab", ', 1))
    assert troubles(environment.examine("RTX 3060")) == ["gpu-unsupported"]


def test_a_large_pure_wheel_is_only_listed(workspace):
    workspace.index.add("quux", "1.0", {"quux/__init__.py": "", "quux/data": os.urandom(1_100_000)})
    assert lock(workspace, 'dependencies.pip = ["quux"]')["success"]
    cache = os.environ["CONDA_GPUENV_CACHE_DIR"]
    assert not [name for _, _, names in os.walk(cache) for name in names if name.endswith(".whl")]


def test_an_environment_from_a_lock_imports_what_nothing_else_requires(workspace):
    workspace.index.add("app", "1.0", {"app/__init__.py": "import gone"}, requires=["part"])
    workspace.index.add("part", "1.0", {"part/__init__.py": "raise RuntimeError"})
    lock(workspace, 'dependencies.pip = ["app"]')
    answer = workspace.from_lock(*AMPERE)
    assert not answer["ready"]
    assert "app 1.0 cannot be imported" in said(answer)
    assert "part 1.0" not in said(answer)
