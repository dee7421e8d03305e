import json
import sys
from dataclasses import replace

import pytest

from conda_gpuenv.install.changes import changes
from conda_gpuenv.models.findings import Code, Finding
from support.harness import contents, refusal
from support.packages import PYTHON, SITE_PACKAGES


def add_with_pip(harness, wheel):
    pip = [sys.executable, "-m", "pip", "--python", harness.prefix / "bin/python"]
    harness.sandbox.run(*pip, "install", "-q", wheel.url, check=True)


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_changes_only_what_differs(harness, installer):
    same = [harness.conda("same"), harness.wheel("steady")]
    old = [harness.conda("moves"), harness.conda("goes"), harness.wheel("tool"), harness.wheel("leaves")]
    harness.create(harness.plan(*same, *old), installer=installer)
    new = harness.plan(*same, harness.conda("moves", "2"), harness.wheel("tool", "2"), harness.wheel("comes"))
    untouched = [harness.prefix / "conda-meta/same-1-0.json", harness.site / "steady-1.dist-info/RECORD"]
    stamps = [path.stat().st_mtime_ns for path in untouched]

    assert changes(new, harness.prefix).rows() == [
        ("comes", "-", "1 (pip)"),
        ("goes", "1 0", "-"),
        ("leaves", "1 (pip)", "-"),
        ("moves", "1 0", "2 0"),
        ("tool", "1 (pip)", "2 (pip)"),
    ]
    harness.update(new, installer=installer)

    assert not changes(new, harness.prefix)
    assert [path.stat().st_mtime_ns for path in untouched] == stamps
    assert harness.output("import tool, comes; print(tool.VERSION)") == "2"
    assert (harness.prefix / "share/moves.txt").read_text() == "moves 2"
    assert not (harness.site / "leaves").exists()
    assert not (harness.prefix / "share/goes.txt").exists()


def test_history_forgets_what_the_spec_dropped(harness):
    moves = harness.conda("moves")
    harness.create(harness.plan(moves, harness.conda("goes"), requested=("python", "goes", "moves=1")))
    harness.update(harness.plan(moves, requested=("python", "moves>=1")))
    done = harness.sandbox.conda("export", "--from-history", "--json", "-p", harness.prefix, check=True)
    asked = json.loads(done.stdout)["dependencies"]
    assert sorted(spec[:5] for spec in asked) == ["moves", "pytho"]
    assert ">=1" in min(asked)


def test_a_changed_variable_or_a_rebuilt_file_is_a_change(harness):
    plan = harness.plan(harness.conda("data"), harness.wheel("tool"))
    harness.create(plan)
    assert changes(replace(plan, variables={"A": "b"}), harness.prefix).settings
    wheel = harness.wheel("tool", files={"tool/__init__.py": "VERSION = 'rebuilt'"})
    harness.update(harness.plan(harness.conda("data", files={"share/data.txt": "rebuilt"}), wheel))
    assert harness.output("import tool; print(tool.VERSION)") == "rebuilt"
    assert (harness.prefix / "share/data.txt").read_text() == "rebuilt"


def test_what_the_user_added_stays_or_the_update_refuses(harness):
    base, newer = harness.conda("base"), harness.conda("base", "2")
    harness.conda("helper")
    harness.conda("mine", depends=["helper", "base <2"])
    harness.create(harness.plan(base))
    harness.sandbox.conda("install", "-y", "-p", harness.prefix, "mine", check=True)
    add_with_pip(harness, harness.wheel("handmade"))

    harness.update(harness.plan(harness.conda("other")))
    kept = {path.stem for path in (harness.prefix / "share").iterdir()}
    assert kept == {"base", "helper", "mine", "other"}
    assert (harness.site / "handmade").is_dir()
    assert "mine 1 (conda) was added outside the spec" in refusal(harness.update, harness.plan(newer)).message
    assert "in the way" in refusal(harness.update, harness.plan(pins=("mine <0a0",))).message


def test_a_package_moves_between_pip_and_conda(harness):
    files = {
        f"{SITE_PACKAGES}/tool/__init__.py": "VERSION = 'conda'",
        f"{SITE_PACKAGES}/tool-2.dist-info/INSTALLER": "conda",
    }
    as_wheel = harness.plan(harness.wheel("tool"))
    as_conda = harness.plan(harness.conda("tool", "2", files, depends=["python"]))
    harness.create(as_wheel)
    for plan, version, info in [(as_conda, "conda", "tool-2"), (as_wheel, "1", "tool-1")]:
        harness.update(plan)
        assert harness.output("import tool; print(tool.VERSION)") == version
        assert [path.stem for path in harness.site.glob("*.dist-info")] == [info]


def test_overlapping_wheels_end_as_in_a_new_environment(harness):
    first, middle, last = (
        harness.wheel(name, files={"cv2/__init__.py": f"FROM = {name!r}"}) for name in "abc"
    )
    harness.create(harness.plan(middle, last))
    for wheels, winner in [((first, middle, last), "c"), ((first, middle), "b")]:
        harness.update(harness.plan(*wheels))
        assert harness.output("import cv2; print(cv2.FROM)") == winner


def test_a_conda_file_that_a_removed_wheel_had_replaced_comes_back(harness):
    owner = harness.conda("owner", files={f"{SITE_PACKAGES}/shared.py": "FROM = 'conda'"})
    harness.create(harness.plan(owner, harness.wheel("guest", files={"shared.py": "FROM = 'wheel'"})))
    harness.update(harness.plan(owner))
    assert harness.output("import shared; print(shared.FROM)") == "conda"


def test_a_failed_update_leaves_every_file_as_it_was(harness):
    harness.create(harness.plan(harness.conda("data"), harness.wheel("tool"), pins=("data 1.*",)))
    before = contents(harness.prefix)
    new = harness.plan(harness.conda("data", "2"), harness.wheel("tool", "2"), pins=("data 2.*",))
    error = Finding(Code.CPU_BUILD, "no")
    assert refusal(harness.update, new, check=lambda prefix: [error]) == error
    assert contents(harness.prefix) == before
    harness.update(new)
    assert harness.output("import tool; print(tool.VERSION)") == "2"


def test_a_missing_or_frozen_environment_is_refused(harness):
    assert "conda gpuenv create" in refusal(harness.update, harness.plan()).hint
    assert not harness.prefix.exists()
    harness.create(harness.plan())
    (harness.prefix / "conda-meta/frozen").touch()
    before = contents(harness.prefix)
    assert "frozen" in refusal(harness.update, harness.plan(harness.conda("data"))).message
    assert "frozen" in refusal(harness.create, harness.plan(), force=True).message
    assert contents(harness.prefix) == before


def test_a_new_python_takes_every_wheel_and_noarch_package_along(harness):
    pure = harness.conda("pure", files={"site-packages/pure.py": ""}, subdir="noarch", noarch="python")
    rest = [pure, harness.conda("data"), harness.wheel("tool")]
    harness.create(harness.plan(*rest))

    def changed(version):
        plan = harness.plan(replace(harness.python, version=version), *rest)
        return [name for name, *_ in changes(plan, harness.prefix).rows()]

    assert changed(f"{PYTHON}.99") == ["python"]
    assert changed("3.99.0") == ["pure", "python", "tool"]


def test_no_variable_of_the_shell_reaches_a_link_scripts_wrapper(harness, configure):
    harness.create(harness.plan())
    (harness.prefix / "conda-meta/state").write_text('{"env_vars": {"MY_TOKEN": "none"}}')
    configure(MY_TOKEN="s3cret")
    script = {"bin/.kit-post-link.sh": '{ echo "$MY_TOKEN"; cat "$0"; } >"$PREFIX/log"'}
    harness.update(harness.plan(harness.conda("kit", files=script)))
    seen = (harness.prefix / "log").read_text()
    assert seen.startswith("none\n") and "kit-post-link.sh" in seen and "s3cret" not in seen
