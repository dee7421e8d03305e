"""The loop goes by a conflict's data: it tries only what can help, and loosens pins together."""

import signal
import subprocess
import sys
import time
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from conda_gpuenv.models.findings import Code, Finding
from conda_gpuenv.resolve.conflicts import Conflict, Kind, Unsolvable
from conda_gpuenv.resolve.uv.problems import is_cache_fault
from conda_gpuenv.resolve.wishes import Wish, solve_wishing
from support.packages import LINUX_WHEEL
from support.workspace import AMPERE, names, said

# The series that was out a year ago, whenever this runs.
USUAL = date.today().year - 2012 - (date.today().month < 11)


@pytest.fixture
def pythons(workspace):
    for minor in range(USUAL - 5, USUAL + 2):
        workspace.channel.add("python", f"3.{minor}.0")
    return workspace


def minor_of(plan):
    return int(plan["python"].split(".")[1])


def log_of(workspace, text, *flags, name="spec.toml"):
    return workspace.text("plan", "-f", workspace.spec(text, name), *AMPERE, "-v", *flags)[1].err


def test_the_default_python_is_the_newest_that_is_a_year_old(pythons):
    pythons.wheel("app", "1")
    assert minor_of(pythons.plan('dependencies.pip = ["app"]')) == USUAL


@pytest.mark.parametrize("step", [-3, 1])
@pytest.mark.parametrize("listed", ["engine", "server"])
def test_python_never_costs_a_listed_wheel_a_release(pythons, listed, step):
    pythons.wheel("engine", "1.0")
    pythons.wheel("engine", "2.0", tag=f"cp3{USUAL + step}-none-manylinux_2_17_x86_64")
    pythons.wheel("server", "1.0")
    pythons.wheel("server", "2.0", "engine>=2")
    plan = pythons.plan(f'dependencies.pip = ["{listed}"]')
    assert (names(plan)[listed], minor_of(plan)) == ("2.0", USUAL + step)


def test_python_never_costs_a_listed_conda_package_a_release(pythons):
    for version, minor in (("1", USUAL), ("1", USUAL - 2), ("2", USUAL - 2)):
        pythons.channel.add(
            "lib", version, build=f"py3{minor}", depends=[f"python >=3.{minor},<3.{minor + 1}"]
        )
    plan = pythons.plan('dependencies.conda = ["lib"]')
    assert (names(plan)["lib"], minor_of(plan)) == ("2", USUAL - 2)


@pytest.mark.parametrize("flags", [(), ("--adapt",)])
def test_a_conflict_that_names_neither_python_nor_the_framework_tries_no_other(pythons, flags):
    for version in ("2.8.0", "2.9.0"):
        pythons.torch(version)
    pythons.wheel("app", "1", "nowhere")
    log = log_of(pythons, "torch\napp", *flags, name="requirements.txt")
    assert "nowhere" in log
    assert "take another python" not in log
    assert "take other builds" not in log


def test_thirty_conflicts_are_loosened_in_one_round_and_only_their_pins_move(workspace):
    lines = ["bystander==1"]
    for version in "12":
        workspace.wheel("bystander", version)
    for number in range(30):
        workspace.wheel(f"top{number}", "1", f"dep{number}>=2")
        for version in "123":
            workspace.wheel(f"dep{number}", version)
        lines += [f"top{number}==1", f"dep{number}==1"]
    file = workspace.spec("\n".join(lines), "requirements.txt")
    changes = workspace.ok("plan", "-f", file, "--adapt", "--cpu")["plans"][0]["adapted"]
    assert {change["name"]: change["chosen"] for change in changes} == {f"dep{n}": "2" for n in range(30)}
    assert log_of(workspace, "\n".join(lines), "--adapt", name="requirements.txt").count("Next: ") == 1


def test_of_two_pins_that_disagree_on_a_dependency_the_older_moves_to_its_next_release(workspace):
    for version in "123":
        workspace.wheel("base", version, day=f"202{version}-01-01")
        workspace.wheel("old", version, f"base=={version}", day=f"202{version}-02-01")
    workspace.wheel("new", "1", "base>=2", day="2022-06-01")
    file = workspace.spec("old==1\nnew==1", "requirements.txt")
    changes = workspace.ok("plan", "-f", file, "--adapt", "--cpu")["plans"][0]["adapted"]
    assert [(change["name"], change["chosen"]) for change in changes] == [("old", "2")]


def test_a_pin_whose_dependency_has_no_wheel_moves_to_the_next_release_and_not_the_last(workspace):
    workspace.wheel("native", "1", tag="cp36-cp36m-manylinux_2_17_x86_64")
    workspace.wheel("native", "2", tag=LINUX_WHEEL)
    for version, needed in (("1", "native<2"), ("2", "native<2"), ("3", "native"), ("4", "native")):
        workspace.wheel("app", version, needed)
    file = workspace.spec("app==1", "requirements.txt")
    assert names(workspace.ok("plan", "-f", file, "--adapt", "--cpu")["plans"][0])["app"] == "3"


@pytest.mark.parametrize(
    ("asked", "chosen"), [("9b=h0_2", "9c"), ("1.1.1w=h0_0", "1.1.1w"), ("1.1.1k", "1.1.1w")]
)
def test_conda_versions_that_pep_440_lacks_are_adapted_to_the_nearest(workspace, asked, chosen):
    for version in ("1.1.1a", "1.1.1w", "3.0", "9c", "9e", "10"):
        workspace.channel.add("odd", version)
    file = workspace.spec(f"dependencies: [odd={asked}]", "environment.yml")
    assert names(workspace.ok("plan", "-f", file, "--adapt", "--cpu")["plans"][0])["odd"] == chosen


def test_a_pin_is_found_however_far_up_in_uvs_proof_it_stands(workspace):
    workspace.wheel("link0", "1", "leaf>=2")
    for number in range(1, 40):
        workspace.wheel(f"link{number}", "1", f"link{number - 1}")
    for version in "12":
        workspace.wheel("leaf", version)
    workspace.wheel("first", "1", "leaf<2")
    workspace.wheel("first", "2")
    answer = workspace.run(
        "plan", "-f", workspace.spec("first==1\nlink39", "requirements.txt"), "--adapt", "--cpu"
    )
    assert answer["success"], said(answer)
    assert names(answer["plans"][0])["first"] == "2"


@given(st.lists(st.sets(st.sampled_from("abcdef"), min_size=1, max_size=3), max_size=5))
def test_a_wish_is_given_up_only_where_it_clashes_with_those_that_are_met(clashes):
    def solve(lines):
        for clash in clashes:
            if clash <= set(lines):
                raise Unsolvable(Conflict(Kind.WHEELS, (Finding(Code.UNSATISFIABLE, ""),), frozenset(clash)))
        return set(lines)

    solution, met = solve_wishing(solve, [Wish(name, name) for name in "abcdef"])
    assert solution == set(met)
    for name in set("abcdef") - solution:
        assert any(clash <= solution | {name} for clash in clashes)


def test_a_signal_ends_a_search_that_waits_for_a_server(workspace, serve):
    workspace.wheel("app", "1", day="2020-01-01")
    server = serve(workspace.index.folder)
    server.faults["app"] = ["silent"]
    file = workspace.spec(f"--index-url {server.url}\napp==1\nother==1", "requirements.txt")
    command = [sys.executable, "-m", "conda", "gpuenv", "plan", "-f", file, "--adapt", "--cpu"]
    with subprocess.Popen(command, env=workspace.sandbox.env, stderr=subprocess.PIPE, text=True) as process:
        while server.faults["app"] and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        assert "Interrupted" in process.communicate(timeout=20)[1]


def test_a_pin_for_another_platform_is_not_reported_as_changed(workspace):
    for version in "12":
        workspace.wheel("lib", version)
    workspace.wheel("app", "1", "lib>=2")
    file = workspace.spec("app==1\nlib==1\nmac==1; sys_platform == 'darwin'", "requirements.txt")
    changes = workspace.ok("plan", "-f", file, "--adapt", "--cpu")["plans"][0]["adapted"]
    assert [change["name"] for change in changes] == ["lib"]


def test_a_release_whose_wheels_are_gone_is_not_compiled_for_its_day(workspace, sdist):
    for version, day in (("1", "2020-01-01"), ("3", "2022-01-01")):
        workspace.wheel("video", version, tag=LINUX_WHEEL, day=day)
    sdist("video", "2")
    sdist("video", "0.0.1-900")  # as old setuptools wrote a post-release
    plan = workspace.plan('dependencies.pip = ["video>1"]', (*AMPERE, "--as-of", "2021-01-01"))
    assert names(plan)["video"] == "3"


@pytest.mark.parametrize("flags", [(), ("--adapt",)])
def test_a_python_too_old_for_us_is_refused_or_raised(workspace, flags):
    workspace.channel.add("python", "3.5.6")
    workspace.channel.add("tool", "1")
    file = workspace.spec("dependencies: [python=3.5, tool]", "environment.yml")
    answer = workspace.run("plan", "-f", file, "--cpu", *flags)
    assert answer["success"] == bool(flags)
    assert flags or "not for 3.5" in said(answer)


def test_a_source_that_adapt_gives_up_is_reported(workspace):
    workspace.torch("2.8.0")
    file = workspace.spec('frameworks.torch = { version = "2.8", source = "conda" }')
    [change] = workspace.ok("plan", "-f", file, "--adapt", *AMPERE)["plans"][0]["adapted"]
    assert change["reason"] == "No build from conda fits, so it comes from pypi."


def test_a_conflict_that_mentions_cachetools_does_not_bypass_uvs_cache():
    assert not is_cache_fault(1, "No solution found: you require cachetools<2 and diskcache>9")
    assert is_cache_fault(1, "Failed to read from the distribution cache")


def test_a_release_is_passed_over_whose_dependency_cannot_be_had_two_steps_down(workspace):
    for version in "12":
        workspace.wheel("base", version, day="2020-01-01")
    for version in "123":
        workspace.wheel("middle", version, f"base>={min(version, '2')}", day="2020-01-01")
        workspace.wheel("top", version, f"middle>={version}", day="2020-01-01")
    log = log_of(workspace, 'dependencies.pip = ["top", "base==1"]', "--as-of", "2021-01-01")
    assert "no solution" not in log


def test_of_many_conda_pins_only_those_that_clash_move_and_each_to_the_nearest(workspace):
    lines = ["app=1"]
    for number in range(20):
        for version in "12345":
            workspace.channel.add(f"lib{number}", version)
        lines.append(f"lib{number}=1")
    workspace.channel.add("app", "1", depends=[f"lib{number} >=3" for number in range(0, 20, 2)])
    file = workspace.spec(f"dependencies: [{', '.join(lines)}]", "environment.yml")
    changes = workspace.ok("plan", "-f", file, "--adapt", "--cpu")["plans"][0]["adapted"]
    assert {change["name"]: change["chosen"] for change in changes} == {
        f"lib{n}": "3" for n in range(0, 20, 2)
    }
