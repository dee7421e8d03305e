"""`--adapt`: the fewest changes to a file's pins that make it work on the card."""

import os
import subprocess
import tarfile

import pytest

from support.packages import LINUX_WHEEL, PYTHON
from support.workspace import AMPERE, names, said

BLACKWELL = ("--gpu", "RTX 5090", "--driver", "580")
ADA = ("--gpu", "RTX 4090", "--driver", "580")
OLD_PROJECT = "torch==2.6.0\ntorchvision==0.21.0\nnvidia-cuda-runtime-cu12==12.4.1\nlib==1.0\n"


@pytest.fixture
def stocked(workspace):
    """Three releases of torch with their torchvision. Only the last two serve Blackwell."""
    workspace.torch("2.6.0", "12.4")
    for version in ("2.8.0", "2.9.0"):
        workspace.torch(version, cubins=("80", "86", "120"))
    for version, torch in (("0.21.0", "2.6.0"), ("0.23.0", "2.8.0"), ("0.24.0", "2.9.0")):
        workspace.wheel("torchvision", version, f"torch=={torch}", tag=LINUX_WHEEL)
    for version in ("1.0", "2.0", "3.0"):
        workspace.wheel("lib", version)
    return workspace


def run(workspace, text, *flags, name="requirements.txt"):
    return workspace.run("plan", "-f", workspace.spec(text, name), *flags)


def adapt(workspace, text, machine=AMPERE, name="requirements.txt"):
    """The planned versions, and each change by its package."""
    answer = run(workspace, text, "--adapt", *machine, name=name)
    assert answer["success"], said(answer)
    plan = answer["plans"][0]
    assert all(change["reason"] for change in plan["adapted"])
    return names(plan), {change["name"]: change for change in plan["adapted"]}


def test_a_file_that_works_is_not_changed(stocked):
    versions, changes = adapt(stocked, OLD_PROJECT)
    assert (versions["torch"], changes) == ("2.6.0", {})


def test_the_oldest_framework_for_the_card_is_taken_with_its_extensions_and_cuda(stocked):
    versions, changes = adapt(stocked, OLD_PROJECT, BLACKWELL)
    assert {name: (change["asked"], change["chosen"]) for name, change in changes.items()} == {
        "torch": ("==2.6.0", "2.8.0"),
        "torchvision": ("==0.21.0", "0.23.0"),
        "nvidia-cuda-runtime-cu12": ("==12.4.1", "12.8.1"),
    }
    assert "RTX 5090" in changes["torch"]["reason"]
    assert versions["lib"] == "1.0"


def test_without_the_flag_the_refusal_lists_every_change_and_the_command(stocked):
    answer = run(stocked, OLD_PROJECT, *BLACKWELL)
    hint = answer["findings"][0]["hint"]
    assert answer["findings"][0]["code"] == "gpu-unsupported"
    for expected in ("torch==2.6.0 becomes 2.8.0", "torchvision==0.21.0 becomes 0.23.0", "--adapt`"):
        assert expected in hint
    assert "frameworks." not in hint


def test_a_build_that_runs_with_a_warning_gives_way_to_a_native_one(workspace):
    workspace.wheel("numpy", "1.26.4")
    workspace.torch("2.0.1", "11.7")
    workspace.torch("2.1.0", "12.1")
    workspace.ok("plan", "-f", workspace.spec("torch==2.0.1", "requirements.txt"), *ADA)
    assert adapt(workspace, "torch==2.0.1", ADA)[1]["torch"]["chosen"] == "2.1.0"


def test_a_pin_that_holds_the_framework_back_moves_as_little_as_it_can(stocked):
    stocked.wheel("trainer", "1.0", "torch<2.7")
    stocked.wheel("trainer", "1.1", "torch<2.8")
    for version in ("1.2", "2.0"):
        stocked.wheel("trainer", version, "torch")
    _, changes = adapt(stocked, "torch==2.6.0\ntrainer==1.0\nlib==1.0", BLACKWELL)
    assert changes.keys() == {"torch", "trainer"}
    assert (changes["trainer"]["chosen"], changes["trainer"]["reason"]) == (
        "1.2",
        "That version needs torch<2.7.",
    )


def test_of_two_pins_in_conflict_one_stays(stocked):
    stocked.wheel("app", "1.0", "lib>=2")
    _, changes = adapt(stocked, "app==1.0\nlib==1.0")
    assert [(c["name"], c["chosen"], c["reason"]) for c in changes.values()] == [
        ("lib", "2.0", "app 1.0 needs lib>=2.")
    ]


def test_python_is_raised_to_the_next_and_pins_without_a_wheel_follow(stocked):
    stocked.wheel("native", "1.0", tag="cp37-cp37m-manylinux_2_17_x86_64")
    for version in ("1.1", "2.0"):
        stocked.wheel("native", version, tag=LINUX_WHEEL)
    text = "dependencies:\n- python=3.7\n- pip:\n  - native==1.0\n  - lib==1.0\n"
    _, changes = adapt(stocked, text, name="environment.yml")
    assert changes.keys() == {"python", "native"}
    assert changes["python"]["chosen"].startswith(PYTHON)
    assert changes["native"]["chosen"] == "1.1"
    assert f"no wheel for Python {PYTHON}" in changes["native"]["reason"]


def test_a_further_pin_moves_before_a_package_with_wheels_is_compiled(stocked):
    stocked.wheel("native", "1.0", tag="cp37-cp37m-manylinux_2_17_x86_64")
    stocked.wheel("native", "1.1", tag="cp37-cp37m-manylinux_2_17_x86_64")
    metadata = stocked.sandbox.write("PKG-INFO", "Metadata-Version: 2.2\nName: native\nVersion: 1.1\n")
    with tarfile.open(stocked.index.folder / "native/native-1.1.tar.gz", "w:gz") as sdist:
        sdist.add(metadata, "native-1.1/PKG-INFO")
    stocked.wheel("native", "1.2", "lib>=2", tag=LINUX_WHEEL)
    versions, _ = adapt(stocked, "native==1.0\nlib==1.0")
    assert (versions["native"], versions["lib"]) == ("1.2", "2.0")


def test_packages_change_sides_where_only_the_other_has_them(stocked):
    stocked.python_package("rare", "1.0")
    text = "dependencies:\n- pytorch=2.6.0\n- torchvision=0.21.0\n- lib=2.0\n- pip:\n  - rare==1.0\n"
    answer = run(stocked, text, "--adapt", *AMPERE, name="environment.yml")
    plan = answer["plans"][0]
    assert names(plan, "pip").items() >= {"torch": "2.6.0", "torchvision": "0.21.0", "lib": "2.0"}.items()
    assert names(plan, "conda")["rare"] == "1.0"
    assert {change["name"] for change in plan["adapted"]} == {"pytorch", "torchvision", "lib", "rare"}


def test_an_export_from_other_channels_keeps_its_versions(workspace):
    for version in ("1.2.11", "1.3"):
        workspace.channel.add("zlib", version, build="h1_0")
    text = "dependencies:\n- zlib=1.2.11=h7b6447c_3\n- _anaconda_mutex=0.1=main\n"
    versions, changes = adapt(workspace, text, name="environment.yml")
    assert versions["zlib"] == "1.2.11"
    assert changes["_anaconda_mutex"]["chosen"] is None


def test_a_search_that_fails_says_what_it_freed_and_what_remained(stocked):
    answer = run(stocked, "torch==2.6.0\nnowhere==1.0", "--adapt", *BLACKWELL)
    assert not answer["success"]
    assert "nowhere" in answer["findings"][0]["message"]
    assert "found no set of changes that works. The pins that it loosened: torch" in said(answer)


def test_the_default_day_is_that_of_the_files_last_commit(workspace):
    for year in (2020, 2021, 2022):
        workspace.wheel("lib", str(year), day=f"{year}-01-15")
    file = workspace.spec("lib", "requirements.txt")
    environ = os.environ | {"GIT_COMMITTER_DATE": "2021-06-01T12:00:00"}
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", file.name], [*identity, "commit", "-qm", "Add"]):
        subprocess.run(["git", *command], cwd=file.parent, env=environ, check=True)
    assert adapt(workspace, "lib")[0]["lib"] == "2021"
    assert names(run(workspace, "lib", *AMPERE)["plans"][0])["lib"] == "2022"


def test_the_changes_are_shown_before_the_question_and_the_file_stays(stocked):
    file = stocked.spec(OLD_PROJECT, "requirements.txt")
    _, printed = stocked.text("create", "-f", file, "--adapt", "--dry-run", *BLACKWELL)
    assert "Changes to the file's pins" in printed.out
    assert "==2.6.0" in printed.out
    assert file.read_text() == OLD_PROJECT


def test_init_writes_the_result_as_a_spec_that_needs_no_flag(stocked):
    file, spec = stocked.spec(OLD_PROJECT, "requirements.txt"), stocked.sandbox.folder / "new.toml"
    answer = stocked.ok("init", "--from", file, "--adapt", "--as-of", "2025-02-01", "-o", spec, *BLACKWELL)
    assert "torch==2.6.0 becomes 2.8.0" in said(answer)
    assert "2025-02-01" in spec.read_text()
    versions = names(stocked.ok("plan", "-f", spec, *BLACKWELL)["plans"][0])
    assert [versions[name] for name in ("torch", "torchvision", "lib")] == ["2.8.0", "0.23.0", "1.0"]


@pytest.mark.parametrize(("pin", "planned"), [("", "1.0"), ("hub==2.0", "2.0")])
def test_a_failed_import_takes_the_other_package_from_its_own_day_unless_that_is_pinned(
    workspace, pin, planned
):
    files = {"app/__init__.py": "from hub import cached_download"}
    workspace.index.add("app", "1.0", files, requires=["hub"], day="2022-06-01")
    workspace.index.add("hub", "1.0", {"hub/__init__.py": "cached_download = 1"}, day="2022-01-01")
    workspace.wheel("hub", "2.0", day="2024-01-01")
    file = workspace.spec(f"app==1.0\n{pin}", "requirements.txt")
    flags = ("--adapt", "--as-of", "2024-06-01", "-y", "-p", workspace.prefix, *AMPERE)
    status, printed = workspace.text("create", "-f", file, *flags)
    assert status == 0
    assert workspace.output("from importlib.metadata import version; print(version('hub'))") == planned
    assert ("is ready" in printed.out) == (not pin)


def test_a_lock_written_with_the_flag_remembers_it_and_leads_back_to_its_file(stocked):
    file = stocked.spec(OLD_PROJECT, "requirements.txt")
    stocked.ok("lock", "-f", file, "--adapt", *BLACKWELL)
    stocked.ok("lock", "-f", file, "--check")
    stocked.ok("create", "--lock", file.with_suffix(".lock"), "-p", stocked.prefix, "-y", *BLACKWELL)
    plan = stocked.ok("update", "-p", stocked.prefix, "--upgrade", "--dry-run")["plans"][0]
    assert names(plan)["torch"] == "2.8.0"


def test_a_pin_is_freed_where_it_holds_a_build_with_a_warning_in_place(workspace):
    for version in ("1.0", "2.0", "3.0"):
        workspace.wheel("lib", version)
    workspace.wheel("numpy", "1.26.4")
    workspace.torch("2.0.1", "11.7")
    workspace.torch("2.1.0", "12.1", requires=["lib>=2"])
    changes = adapt(workspace, "torch==2.0.1\nlib==1.0", ADA)[1]
    assert {name: change["chosen"] for name, change in changes.items()} == {"torch": "2.1.0", "lib": "2.0"}


@pytest.mark.parametrize(
    "between",
    [
        [("2", "new", "2022-12-01")],
        [("2", "new", "2023-01-05")],
        [("1.5", "old", "2022-06-01"), ("2", "new", "2023-01-05")],
    ],
    ids=["ready-in-time", "catches-up-later", "catches-up-after-another-release"],
)
def test_a_pin_that_cannot_be_imported_follows_the_package_that_had_to_move(workspace, between):
    workspace.index.add("base", "1.0", {"base/__init__.py": "old = 1"}, day="2020-01-01")
    workspace.index.add("base", "2.0", {"base/__init__.py": "new = 1"}, day="2023-01-01")
    workspace.wheel("modern", "1.0", "base>=2", day="2023-02-01")
    for version, name, day in (("1", "old", "2020-02-01"), *between, ("3", "new", "2025-01-01")):
        workspace.index.add("app", version, {"app/__init__.py": f"from base import {name}"}, day=day)
    file = workspace.spec("base==1.0\napp==1\nmodern", "requirements.txt")
    flags = ("--adapt", "--as-of", "2020-06-01", "-y", "-p", workspace.prefix, *AMPERE)
    changes = workspace.ok("create", "-f", file, *flags)["plans"][0]["adapted"]
    assert {change["name"]: change["chosen"] for change in changes} == {"base": "2.0", "app": "2"}
    assert workspace.output("import app; print(app.new)") == "1"
