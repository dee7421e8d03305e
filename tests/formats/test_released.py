"""Files that a release wrote open, whole, in every later one."""

import json
import re
import shutil
from dataclasses import replace
from datetime import date
from pathlib import Path

import pytest

from conda_gpuenv.cli import main
from conda_gpuenv.lockfile import fingerprint, lock_text, read_lock, released_fingerprints
from conda_gpuenv.lockfile.model import PartName, Reading
from conda_gpuenv.lockfile.parts import plan_with
from conda_gpuenv.models.machine import Capability
from conda_gpuenv.models.spec import ReadOptions
from conda_gpuenv.prefix.origin import ORIGIN_PATH, Origin, origin_text, read_origin
from conda_gpuenv.prefix.record import RECORD_PATH, read_record, write_record
from conda_gpuenv.project.loading import load_spec
from conda_gpuenv.sources.folders import declarations_fingerprint
from conda_gpuenv.storage import tomllib

HERE = Path(__file__).parent


def without_password(path):
    return re.sub(rb'"https://user:word@.*"', b'"${URL}"', path.read_bytes())


def test_lock_format_1():
    written = tomllib.loads((HERE / "format-1.lock").read_text())
    lock = read_lock(HERE / "format-1.lock")
    (plan,) = lock.targets.values()
    assert [p.sha256 for p in plan.conda] == [
        written["conda"][f"{p.subdir}/{p.filename}"]["sha256"] for p in plan.conda
    ]
    assert (len(plan.conda), len(plan.pip)) == (len(written["conda"]), len(written["pip"]))
    assert (plan.cuda, plan.cudnn, plan.target.driver) == ("11.8", "8.9.7.29", "535")
    assert plan.frameworks["paddle"].kernels.support(Capability(6, 1))
    assert "paddlepaddle <0a0" in plan.pins
    assert lock.spec_sha256 == fingerprint(load_spec(HERE / "format-1.toml"), cpu=False)


def test_record_format_1(tmp_path):
    (tmp_path / RECORD_PATH).parent.mkdir(parents=True)
    shutil.copy(HERE / "record-1.json", tmp_path / RECORD_PATH)
    record, written = read_record(tmp_path), json.loads((HERE / "record-1.json").read_text())
    assert record.target.to_json() == written.pop("target")
    assert json.loads(json.dumps({key: getattr(record, key, 1) for key in written})) == written


@pytest.mark.parametrize("name", ["format-1", "format-1-full"])
def test_a_lock_is_written_back_as_it_was_and_still_fits_its_spec(name):
    path, spec = HERE / f"{name}.lock", load_spec(HERE / f"{name}.toml")
    header, start, *body, end = lock_text(read_lock(path), HERE, spec.relative_paths).splitlines(
        keepends=True
    )
    assert (start[0], end[0]) == ("#", "#")  # the comments that show a cut are all that is new
    assert "".join([header, *body]).encode() == without_password(path)
    assert main(["lock", "--check", "-f", str(HERE / f"{name}.toml")]) == 0


def test_each_field_of_a_lock_reaches_its_place():
    lock = read_lock(HERE / "format-1-full.lock")
    plan = lock.targets["cluster"]
    pip, torch = {package.name: package for package in plan.pip}, plan.frameworks["torch"]
    assert lock.sources.find_links[0] == str(HERE / "my wheels")
    assert (pip["mine"].kind, pip["mine"].url) == ("editable", str(HERE / "my project"))
    assert (pip["torch"].origin, pip["torch"].url) == ("pytorch/cu126", "")
    assert (torch.kernels.cubins, torch.kernels.ptx) == (("80", "86", "90a", "100f"), ("90",))
    assert (plan.cudnn_build.version, plan.cudnn_build.platform) == ("9.10.2.21", "linux-64")
    assert plan.conda[-1].channel == (HERE / "my channel").as_uri()
    assert plan.variables == load_spec(HERE / "format-1-full.toml").variables


@pytest.mark.parametrize(
    ("text", "released"),
    [
        (
            'sources.index-url = "https://example.org/${TOKEN}/simple"',
            "595a7794785da90cbc90aa40718cd0f33b61c58e2258b4d968bca2a12d590179",
        ),
        (
            'sources.index-url = "https://user:${TOKEN}@example.org/simple"',
            "d21dd75ba45f8a82672d1bc3ae77680476da53c3652104866b714694ad6aa500",
        ),
        (
            'dependencies.pip = ["a @ https://example.org/a-1-py3-none-any.whl?token=${TOKEN}"]',
            "42ac730be4df8ba7b0eb05c533a709435bbce4ddf8f95a42824c8bf2e703a503",
        ),
        (
            "sources.vendor-indexes = false\n[cuda]",
            "465bed7574719dee098b3c13beed0a13b3f46cfdc4fcaa02f4aeb32c89c23657",
        ),
    ],
)
def test_check_accepts_a_released_fingerprint(tmp_path, monkeypatch, text, released):
    monkeypatch.setenv("TOKEN", "hush4711")
    spec = tmp_path / "spec.toml"
    spec.write_text(text)
    assert released in released_fingerprints(load_spec(spec), cpu=True)
    lock = (HERE / "format-1.lock").read_text()
    spec.with_suffix(".lock").write_text(lock.replace(tomllib.loads(lock)["spec-sha256"], released))
    assert main(["lock", "--check", "--cpu", "-f", str(spec)]) == 0


@pytest.mark.parametrize("name", ["record-1.json", "record-1-full.json", "record-1-empty.json"])
def test_a_record_is_written_back_as_it_was(tmp_path, name):
    (tmp_path / RECORD_PATH).parent.mkdir(parents=True)
    shutil.copy(HERE / name, tmp_path / RECORD_PATH)
    write_record(tmp_path / "copy", read_record(tmp_path))
    assert (tmp_path / "copy" / RECORD_PATH).read_bytes() == (HERE / name).read_bytes()


def test_lock_format_2():
    path = HERE / "format-2/pyproject.lock"
    lock = read_lock(path)
    flags = ReadOptions(install_project=False, with_packages=("dd",))
    assert lock.reading == Reading(path.with_suffix(".toml"), flags, cpu=False)
    old, new, dev = PartName("extra", "old"), PartName("extra", "new"), PartName("group", "dev")
    pip = {package.name: package for package in plan_with(lock, "desktop", [new, dev]).pip}
    assert (pip["bb"].version, pip["cc"].version, pip["tool"].ref) == ("1", "2", "v1")
    assert pip["lib"].url == str(path.with_name("lib"))
    assert [p.version for p in plan_with(lock, "desktop", [old]).pip if p.name == "cc"] == ["1"]
    assert lock.folders == {"lib": declarations_fingerprint(path.with_name("lib"))}
    assert (
        lock_text(lock, path.parent, [path.with_name("channel"), path.with_name("lib")]) == path.read_text()
    )
    assert main(["lock", "--check", "--offline", "-f", str(path.with_suffix(".toml"))]) == 0


PROJECT = Path("/home/me/my 项目")
ALL_FLAGS = ReadOptions(
    extras=("train",),
    groups=("dev",),
    install_project=False,
    with_packages=("rich>=13", "/home/me/lib"),
    channels=("conda-forge",),
    override_channels=True,
    as_of=date(2024, 3, 1),
    adapt=True,
)


@pytest.mark.parametrize(
    ("name", "origin"),
    [
        ("origin-1.json", Origin(PROJECT / "pyproject.toml", PROJECT / "pyproject.lock", None, ALL_FLAGS)),
        ("origin-1-recipe.json", Origin(recipe="paddle")),
        ("origin-1-lock.json", Origin(lock=Path("team.lock"))),  # inside the environment
    ],
)
def test_origin_format_1(tmp_path, name, origin):
    (tmp_path / ORIGIN_PATH).parent.mkdir(parents=True)
    shutil.copy(HERE / name, tmp_path / ORIGIN_PATH)
    assert read_origin(tmp_path) == replace(origin, lock=origin.lock and tmp_path / origin.lock)
    assert origin_text(read_origin(tmp_path), tmp_path) == (HERE / name).read_text()
