"""A large wheel lies in the cache once, unpacked, and installs as the published one would."""

import os
import random
import re
import shutil
import threading
import zipfile
from dataclasses import replace

import pytest

from conda_gpuenv import split_wheels
from conda_gpuenv.install import apply
from conda_gpuenv.install.fetch.files import download_to
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.install.wheel_cache import wheel_folder
from conda_gpuenv.models.findings import Code, Finding, Refusal
from conda_gpuenv.split_wheels import large_files, split
from support.harness import as_locked, contents, refusal, served

NOISE = random.Random(0).randbytes(21_000_000)
FILES = {
    "big/__init__.py": "VERSION = '1'",
    "big/lib/libnoise.so": NOISE,
    "big/zeros.bin": bytes(5_000_000),
    "big-1.data/platlib/big/moved.so": NOISE[:1_500_000],
    "big-1.data/data/share/big.bin": NOISE[:1_200_000],
}


@pytest.fixture
def plan(harness, server):
    return served(harness.plan(harness.wheel("big", files=FILES)), harness.folder, server)


def is_whole(harness):
    found = [harness.site / "big/lib/libnoise.so", harness.site / "big/moved.so"]
    found += [harness.prefix / "share/big.bin", harness.site / "big/__init__.py"]
    return [path.read_bytes() for path in found] == [
        NOISE,
        NOISE[:1_500_000],
        NOISE[:1_200_000],
        b"VERSION = '1'",
    ]


def downloads(server):
    return sum(path.endswith(".whl") for path in server.requests)


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_it_installs_as_the_published_wheel_does(harness, plan, monkeypatch, installer):
    def installed():
        harness.create(plan, installer=installer)
        found = contents(harness.prefix / "lib") | contents(harness.prefix / "share")
        # uv notes the time of the wheel's file.
        found = {n: re.sub(rb".*uv_cache.*", b"", c) if "RECORD" in n else c for n, c in found.items()}
        found = {name: content for name, content in found.items() if "uv_cache" not in name}
        shutil.rmtree(harness.prefix)
        return found

    with monkeypatch.context() as patch:
        patch.setattr("conda_gpuenv.install.wheel_cache._LARGE_WHEEL", 10**9)
        expected = installed()
    assert installed() == expected
    assert len(large_files(harness.fetch(plan).pip["big"])) == 3


def test_its_libraries_lie_on_the_disk_once_and_serve_a_lock_offline(harness, server, plan):
    harness.create(plan)
    files = [
        path.stat() for path in harness.folder.rglob("*") if "index" not in path.parts and path.is_file()
    ]
    assert len({status.st_ino for status in files if status.st_size >= len(NOISE)}) == 1
    harness.prefix, harness.site = (
        harness.folder / "b",
        harness.folder / "b" / harness.site.relative_to(harness.prefix),
    )
    harness.create(as_locked(plan), harness.network(offline=True))
    assert is_whole(harness) and downloads(server) == 1


def test_always_copy_shares_no_file_with_the_cache(harness, plan, configure):
    configure(CONDA_ALWAYS_COPY="true")
    harness.create(plan)
    assert is_whole(harness) and (harness.site / "big/lib/libnoise.so").stat().st_nlink == 1


@pytest.mark.parametrize(("file", "again"), [("big/lib/libnoise.so", 1), ("big/__init__.py", 0)])
def test_an_edit_through_a_hard_link_does_not_reach_the_next_environment(harness, server, plan, file, again):
    harness.create(plan)
    with (harness.site / file).open("r+b" if again else "ab") as stream:
        stream.write(b"edit")
    shutil.rmtree(harness.prefix)
    harness.create(plan)
    assert is_whole(harness) and downloads(server) == 1 + again


@pytest.mark.parametrize("name", ["*.whl", "*.json", "0"])
@pytest.mark.parametrize("damage", [os.remove, lambda path: path.write_bytes(path.read_bytes()[::-1])])
def test_a_damaged_part_is_fetched_again(harness, plan, name, damage):
    damage(next(harness.fetch(plan).pip["big"].parent.glob(name)))
    harness.create(plan)
    assert is_whole(harness)


def test_a_cache_that_was_copied_without_its_times_still_serves(harness, server, plan):
    harness.fetch(plan)
    for path in wheel_folder().rglob("*"):
        os.utime(path, (1, 1))
    harness.create(plan)
    assert is_whole(harness) and downloads(server) == 1


def test_the_published_hash_is_recorded_and_the_published_file_exported(harness, plan):
    bare = replace(plan, pip=(replace(plan.pip[0], sha256=""),))
    assert harness.fetch(bare).plan == harness.fetch(bare, harness.network(offline=True)).plan == plan
    download_to(plan, harness.network(), Progress(), folder := harness.folder / "stick")
    exported = next(folder.rglob("*.whl"))
    assert exported.read_bytes() == (harness.folder / "index/big" / exported.name).read_bytes()


def test_a_failed_update_takes_back_all_that_it_brought(harness, plan):
    harness.create(harness.plan(harness.conda("data")))
    before, error = contents(harness.prefix), Finding(Code.CPU_BUILD, "no")
    wanted = harness.plan(harness.conda("data"), plan.pip[0])
    assert refusal(harness.update, wanted, check=lambda prefix: [error]) == error
    assert contents(harness.prefix) == before


@pytest.mark.parametrize("place", [len(NOISE) // 2, -10], ids=["a library", "the listing"])
def test_a_wheel_that_was_published_damaged_is_refused(harness, place):
    wheel = harness.sandbox.index.add("big", "1", FILES)
    data = bytearray(wheel.read_bytes())
    data[place : place + 4 or None] = b"oops"
    wheel.write_bytes(data)
    assert "not a valid wheel" in refusal(harness.fetch, harness.plan(harness.file(wheel, "big"))).message


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_modes_are_kept_and_no_name_leads_out(tmp_path, method):
    whole, rest, data = tmp_path / "whole.whl", tmp_path / "split/rest.whl", NOISE[:1_100_000]
    with zipfile.ZipFile(whole, "w") as archive:
        for name, mode in {"a/tool": 0o755, "a/data": 0o644, "a/../../out": 0o644, "/out": 0o644}.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = mode << 16
            archive.writestr(entry, data, method)
    split(whole, "", rest, lambda: None)
    found = {name: os.access(file.path, os.X_OK) for name, file in large_files(rest).items()}
    assert found == ({} if method == zipfile.ZIP_BZIP2 else {"a/tool": True, "a/data": False})
    with zipfile.ZipFile(rest) as archive:
        assert archive.getinfo("a/tool").external_attr >> 16 == 0o755
        assert archive.read("a/data") == (b"" if found else data)
    assert all(file.path.read_bytes() == data for file in large_files(rest).values())


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_split_that_is_stopped_lets_go_of_its_file(harness, server, plan, monkeypatch):
    begun, failed, blocks = threading.Event(), threading.Event(), split_wheels._blocks

    def waiting(*arguments):
        begun.set()
        failed.wait(30)
        yield from blocks(*arguments)

    def failing(*_):
        begun.wait(30)
        raise Refusal.of(Code.SOURCE_UNREACHABLE, "gone")

    with monkeypatch.context() as patch:
        patch.setattr(split_wheels, "_blocks", waiting)
        patch.setattr("conda_gpuenv.install.fetch.files.download_package", failing)
        assert refusal(harness.fetch, plan).message == "gone"
    failed.set()
    harness.create(plan)
    assert is_whole(harness) and downloads(server) == 1


def test_a_library_that_leaves_the_cache_meanwhile_is_never_left_empty(harness, plan):
    fetched = harness.fetch(plan)
    next(iter(large_files(fetched.pip["big"]).values())).path.unlink()
    finding = refusal(apply.create, fetched, harness.prefix, harness.network(), Progress())
    assert "from the cache" in finding.message and not harness.prefix.exists()
