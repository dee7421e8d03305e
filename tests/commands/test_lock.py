"""One lock for machines that differ."""

import shutil
from pathlib import Path

import pytest

from conda_gpuenv.lockfile import lock_text, read_lock
from support.packages import WheelIndex, make_wheel
from support.sandbox import codes
from support.workspace import MODERN, names, said

LAB = """
frameworks.torch = "*"
dependencies = { conda = ["table"], pip = ["app"] }
variables = { EMPTY = "", URL = "https://user:word@example.org/" }
targets.desk = { gpus = ["GTX 1080"], driver = "535" }
targets.cluster = { gpus = ["A100"], driver = "580" }
"""
DESK = ("--gpu", "GTX 1070", "--driver", "550")


@pytest.fixture
def workspace(workspace):
    workspace.torch("2.7.1", "12.6", ("60", *MODERN))
    workspace.torch("2.11.0", "13.0")
    workspace.python_package("table", "1.0")
    workspace.wheel("app", "1.0")
    workspace.spec(LAB)
    return workspace


def lock(workspace, *flags):
    return {
        plan["target"]["name"]: names(plan)
        for plan in workspace.ok("lock", "-f", "spec.toml", *flags)["plans"]
    }


def lock_apart(workspace):
    """A lock whose targets have different builds."""
    lock(workspace)
    lock(workspace, "--upgrade", "--target", "cluster")


def test_two_locks_are_the_same_bytes_and_read_back_whole(workspace):
    lock(workspace)
    lock(workspace, "-o", "again.lock")
    text = Path("spec.lock").read_text()
    assert text == Path("again.lock").read_text()
    read = read_lock(Path("spec.lock"))
    assert lock_text(read, Path.cwd()) == text
    assert read.targets["desk"].variables == {"EMPTY": "", "URL": "${URL}"}
    plans = read.targets.values()
    assert all(len(package.sha256) == 64 for plan in plans for package in (*plan.conda, *plan.pip))
    assert {build.evidence for plan in plans for build in plan.frameworks.values()} == {"measured"}


def test_locking_again_keeps_what_is_locked_until_an_upgrade(workspace):
    before = lock(workspace)
    workspace.torch("2.12.0", "13.0")
    workspace.python_package("table", "2.0")
    workspace.python_package("chart", "1.0")
    workspace.wheel("app", "2.0")
    assert lock(workspace) == before
    workspace.spec(LAB.replace('"table"', '"table", "chart"'))
    assert lock(workspace) == {target: {**packages, "chart": "1.0"} for target, packages in before.items()}
    workspace.torch("2.8.0", "12.6", ("60", *MODERN))  # 2.12.0 does not serve the desk
    upgraded = lock(workspace, "--upgrade")["cluster"]
    assert [upgraded[name] for name in ("torch", "table", "app")] == ["2.8.0", "2.0", "2.0"]


def test_a_version_is_kept_though_a_second_index_lists_it_for_another_python(workspace, configure):
    extra = WheelIndex(workspace.sandbox.folder / "extra")
    extra.add("app", "1.0", tag="cp36-cp36m-manylinux_2_17_x86_64")
    configure(PIP_EXTRA_INDEX_URL=extra.url)
    lock(workspace)
    workspace.wheel("app", "2.0")
    workspace.spec(LAB.replace("535", "550"))
    assert lock(workspace)["desk"]["app"] == "1.0"


def test_one_target_can_be_upgraded_alone(workspace):
    lock(workspace)
    workspace.wheel("app", "2.0")
    after = lock(workspace, "--upgrade", "--target", "desk")
    assert (after["desk"]["app"], after["cluster"]["app"]) == ("2.0", "1.0")


def test_check_fails_only_when_the_meaning_of_the_spec_moves(workspace):
    check = ("lock", "-f", "spec.toml", "--check")
    assert codes(workspace.run(*check)) == ["lock-outdated"]
    lock(workspace)
    written = Path("spec.lock").read_bytes()
    workspace.spec("# a remark\n" + LAB.replace("torch", "PyTorch"))
    workspace.ok(*check)
    workspace.spec(LAB.replace("535", "550"))
    assert codes(workspace.run(*check)) == ["lock-outdated"]
    assert Path("spec.lock").read_bytes() == written


def test_a_target_that_is_refused_leaves_the_old_lock(workspace):
    lock(workspace)
    written = Path("spec.lock").read_bytes()
    workspace.spec(LAB + 'targets.old = { gpus = ["K80"], driver = "470" }')
    assert "Target old: " in said(workspace.run("lock", "-f", "spec.toml"))
    assert Path("spec.lock").read_bytes() == written


@pytest.mark.parametrize(
    ("machine", "version"),
    [
        (DESK, "2.7.1"),
        (("--gpu", "A100", "--driver", "590"), "2.11.0"),
        (("--gpu", "A100", "--driver", "550"), "2.7.1"),
    ],
)
def test_create_takes_the_plan_that_fits_and_solves_nothing(workspace, machine, version):
    lock_apart(workspace)
    for listing in workspace.channel.folder.glob("*/repodata.json"):
        listing.unlink()
    answer = workspace.from_lock(*machine)
    assert answer["success"], said(answer)
    assert workspace.output("import app, importlib.metadata as m; print(m.version('torch'))") == version


@pytest.mark.parametrize(
    ("machine", "code"),
    [
        (("--gpu", "RTX 5090", "--driver", "580"), "gpu-unsupported"),
        (("--gpu", "A100", "--driver", "470"), "driver-too-old"),
        ((*DESK, "--glibc", "2.12"), "glibc-too-old"),
        ((*DESK, "--target", "cluster"), "gpu-unsupported"),
        ((*DESK, "--platform", "win-64"), "unsatisfiable"),
    ],
)
def test_create_refuses_where_no_plan_fits(workspace, machine, code):
    lock_apart(workspace)
    assert codes(workspace.from_lock(*machine))[0] == code
    assert not workspace.prefix.exists()


def serve_from(workspace, configure, server):
    configure(CONDA_CHANNEL_ALIAS=server.url, PIP_INDEX_URL=f"{server.url}/index")
    workspace.sandbox.use_channels("channel")


def empty_caches(workspace, configure):
    fresh = workspace.sandbox.folder / "fresh"
    configure(CONDA_PKGS_DIRS=str(fresh / "pkgs"), CONDA_GPUENV_CACHE_DIR=str(fresh / "ours"))


def test_a_lock_names_no_host_and_installs_through_another_mirror(workspace, configure, serve):
    first, second = serve(workspace.sandbox.folder), serve(workspace.sandbox.folder)
    serve_from(workspace, configure, first)
    lock(workspace)
    assert "127.0.0.1" not in Path("spec.lock").read_text()
    empty_caches(workspace, configure)
    serve_from(workspace, configure, second)
    first.requests.clear()
    assert workspace.from_lock(*DESK)["success"]
    assert first.requests == []
    assert any("table-1.0" in path for path in second.requests)


def test_offline_works_from_a_warm_cache_and_from_a_folder(workspace, configure, serve):
    server = serve(workspace.sandbox.folder)
    serve_from(workspace, configure, server)
    lock(workspace)
    assert workspace.from_lock(*DESK)["success"]
    workspace.ok("export", "--lock", "spec.lock", "--format", "folder", "-o", "stick")
    server.requests.clear()
    assert workspace.from_lock(*DESK, "--force", "--offline")["success"]
    shutil.rmtree(workspace.prefix)
    empty_caches(workspace, configure)
    assert codes(workspace.from_lock(*DESK, "--offline"))[0] == "source-unreachable"
    assert workspace.from_lock("--target", "cluster", "--offline", "--packages", "stick")["success"]
    assert server.requests == []


def test_a_project_with_its_own_wheels_moves_with_its_lock(workspace, monkeypatch):
    make_wheel("here/my wheels", "own", "1.0", {"own.py": "VERSION = 1"})
    given = make_wheel("here/project", "given", "1.0", {"given.py": ""})
    text = f'dependencies.pip = ["own", "./{given.name}"]\nsources.find-links = ["../my wheels"]'
    locking = ("lock", "-f", "project/spec.toml", "-o", "spec.lock")
    workspace.spec(text, "here/project/spec.toml")
    monkeypatch.chdir("here")
    workspace.ok(*locking, *DESK)
    monkeypatch.chdir(Path.cwd().rename(workspace.sandbox.folder / "there"))
    workspace.ok(*locking, "--check")
    assert workspace.from_lock(*DESK)["success"]
    assert workspace.output("import own, given; print(own.VERSION)") == "1"
    exported = workspace.ok("export", "--lock", "spec.lock", "--format", "requirements")["text"]
    assert f"--find-links {Path('my wheels').absolute().as_uri()}" in exported


def test_flags_do_not_rewrite_a_specs_targets(workspace):
    assert codes(workspace.run("lock", "-f", "spec.toml", "--driver", "550")) == ["usage"]


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (lambda text: text.replace("format = 2", "format = 3"), "A newer conda-gpuenv"),
        (lambda text: text[: len(text) // 2], "is damaged"),
        (lambda text: "<<<<<<< HEAD\n" + text, "line 1"),
        (
            lambda text: text.replace("build-number = 0", 'build-number = "x"'),
            ".tar.bz2.build-number: Input should be a valid integer",
        ),
        (lambda text: text[: text.index("[variables]")], "its end is cut off"),
        (lambda text: text.replace('driver = "535"', "driver = 535"), "targets.desk.driver"),
        (lambda text: text.replace('name = "table"', 'name = "other"'), "not those of its filename"),
        (lambda text: text.replace('channel = "file://', 'channel = "https://['), ".channel: "),
        (lambda _: LAB, "is not a lock"),
    ],
)
def test_a_bad_lock_names_the_place_and_the_cure(workspace, change, text):
    lock(workspace)
    Path("spec.lock").write_text(change(Path("spec.lock").read_text()))
    answer = workspace.from_lock(*DESK)
    assert (codes(answer), text in said(answer)) == (["invalid-file"], True)


def test_a_lock_survives_a_windows_checkout(workspace):
    lock(workspace)
    before = read_lock(Path("spec.lock"))
    Path("spec.lock").write_text(Path("spec.lock").read_text(), encoding="utf-8-sig", newline="\r\n")
    assert read_lock(Path("spec.lock")) == before


def test_only_a_lock_is_written_over(workspace):
    assert codes(workspace.run("lock", "-f", "spec.toml", "-o", "spec.toml", "--upgrade")) == ["invalid-file"]
    lock(workspace)
    written = Path("spec.lock").read_text()
    Path("spec.lock").write_text("<<<<<<< HEAD\n" + written)
    lock(workspace, "--upgrade")
    assert Path("spec.lock").read_text() == written


def test_a_lock_without_an_end_line_is_held_to_the_specs_variables(workspace):
    lock(workspace)
    written = Path("spec.lock").read_text()
    uncommented = "".join(line for line in written.splitlines(keepends=True) if line[0] != "#")
    Path("spec.lock").write_text(uncommented)
    workspace.ok("lock", "-f", "spec.toml", "--check")
    Path("spec.lock").write_text(uncommented[: uncommented.index("URL = ")])
    assert codes(workspace.run("lock", "-f", "spec.toml", "--check")) == ["lock-outdated"]
    lock(workspace)
    assert Path("spec.lock").read_text() == written
