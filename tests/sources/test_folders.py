import os

import pytest

from conda_gpuenv.sources import folders
from conda_gpuenv.sources.folders import copy_of, declarations_fingerprint, fingerprint
from support.fakes import put
from support.harness import contents

PROJECT = {"setup.py": "1\n", "lab/__init__.py": "", "lab/table.json": "", "requirements/base.txt": "six\n"}


def fingerprints(root):
    return fingerprint(root), fingerprint(root, editable=True), declarations_fingerprint(root)


@pytest.mark.parametrize(
    ("name", "changed"),
    [
        ("lab/__init__.py", [True, False, False]),
        ("lab/table.json", [True, False, False]),
        ("csrc/k.cu", [True, True, False]),
        ("requirements/base.txt", [True, True, True]),
        ("pyproject.toml", [True, True, True]),
        ("lab.egg-info/requires.txt", [False, False, False]),
        ("build/lib/lab/__init__.py", [False, False, False]),
        ("lab/_C.cpython-312-x86_64-linux-gnu.so", [False, False, False]),
        ("env/conda-meta/history", [False, False, False]),
    ],
)
def test_what_changes_each_fingerprint(tmp_path, name, changed):
    before = fingerprints(put(tmp_path, PROJECT))
    after = fingerprints(put(tmp_path, {name: "new"}))
    assert [old != new for old, new in zip(before, after, strict=True)] == changed


def test_an_operators_fingerprint_covers_what_it_names_above(tmp_path):
    put(tmp_path, {".git/HEAD": "", "ops/setup.py": "include_dirs=['../include']", "include/k.h": "1"})
    before = fingerprint(tmp_path / "ops")
    assert fingerprint(put(tmp_path, {"train.py": ""}) / "ops") == before
    assert fingerprint(put(tmp_path, {"include/k.h": "2"}) / "ops") != before


def test_another_checkout_has_the_same_fingerprints(tmp_path):
    windows = {name: text.replace("\n", "\r\n") for name, text in PROJECT.items()}
    assert fingerprints(put(tmp_path / "a", PROJECT)) == fingerprints(put(tmp_path / "b", windows))


def test_a_data_set_is_not_read_through(tmp_path, monkeypatch):
    before = fingerprint(put(tmp_path, PROJECT))
    monkeypatch.setattr(folders, "_MANY", 20)
    put(tmp_path, {f"data/{kind}/{n}.jpg": "" for kind in range(15) for n in range(15)})
    (tmp_path / "lab/circle").symlink_to(tmp_path)
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))
    assert fingerprint(tmp_path) == before
    assert len([folder for folder in listed if "data" in folder.parts]) == 2


def test_a_copy_reads_the_repository_and_writes_to_itself(tmp_path):
    files = {
        ".git/HEAD": "",
        "VERSION": "3",
        "ops/setup.py": "",
        "ops/version.py": "",
        "ops/a.egg-info/x": "",
    }
    before = contents(root := put(tmp_path / "repository", files))
    copy = copy_of(root / "ops", tmp_path / "scratch")
    put(copy, {"a.egg-info/x": "new"})
    (copy / "version.py").write_text("new")
    assert (copy / "../VERSION").read_text() == "3"
    assert contents(root) == before


def test_a_copy_holds_all_of_a_package_with_much_data(tmp_path):
    package = tmp_path / "project/icons"
    package.mkdir(parents=True)
    names = {"__init__.py", *(f"{number}.svg" for number in range(1500))}
    for name in names:
        (package / name).touch()
    copy = copy_of(package.parent, tmp_path / "scratch")
    assert {path.name for path in (copy / "icons").iterdir()} == names
