"""The cause lies in a package that the user never named."""

import shutil

from support.workspace import AMPERE, names

OLD_DRIVER = ("--gpu", "RTX 3060", "--driver", "560")


def test_a_dependency_with_no_real_release_moves_what_requires_it(workspace):
    workspace.index.add("tinycudann", "0.0.0", {"tinycudann/__init__.py": ""})
    workspace.torch("2.10.0")
    workspace.wheel("attention", "1.0")
    workspace.wheel("attention", "2.0", "tinycudann")
    workspace.wheel("trainer", "1.0", "attention")
    [plan] = workspace.create('dependencies.pip = ["trainer"]', AMPERE)["plans"]
    assert (names(plan)["attention"], "tinycudann" in names(plan)) == ("1.0", False)


def test_a_framework_that_a_pin_brings_is_refused_for_its_driver(workspace):
    workspace.torch("2.10.0", "12.8")
    workspace.torch("2.11.0", "13.0")
    workspace.wheel("server", "1.0", "torch==2.11.0")
    code, text = workspace.refusal('dependencies.pip = ["server==1.0"]', OLD_DRIVER)
    assert (code, "Driver 580 or later gives torch 2.11.0" in text) == ("driver-too-old", True), text


def test_a_cache_of_uvs_that_has_lost_files_is_mended(workspace, configure, tmp_path):
    configure(UV_CACHE_DIR=str(tmp_path / "uv"))
    workspace.torch("2.10.0")
    workspace.wheel("app", "1.0")
    workspace.wheel("app", "2.0", "torch")
    for _ in range(2):
        assert names(workspace.plan('dependencies.pip = ["app"]\nframeworks.torch = "*"'))["app"] == "2.0"
        [unpacked] = tmp_path.glob("uv/archive-*")
        assert list(unpacked.glob("*/torch-2.10.0.dist-info"))
        shutil.rmtree(unpacked)
