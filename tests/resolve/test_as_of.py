"""`--as-of`: the releases of a day are preferred, and never cost a solution."""

from datetime import datetime

import pytest

from support.packages import LINUX_WHEEL
from support.workspace import AMPERE, names, said


def plan(workspace, text, day="2021-06-01", machine=AMPERE):
    return names(workspace.plan(text, (*machine, "--as-of", day)))


def yearly(workspace, name, *requires, years=(2020, 2021, 2022, 2023)):
    """A release each January, numbered by its year."""
    for year in years:
        workspace.wheel(name, str(year), *requires, day=f"{year}-01-15")


def built(year):
    return int(datetime(year, 1, 15).timestamp() * 1000)


def test_wheels_and_their_dependencies_are_those_of_the_day(workspace):
    yearly(workspace, "app", "lib")
    yearly(workspace, "lib")
    found = plan(workspace, 'dependencies.pip = ["app"]')
    assert (found["app"], found["lib"]) == ("2021", "2021")
    assert names(workspace.plan('as-of = 2020-02-01\ndependencies.pip = ["app"]'))["lib"] == "2020"


def test_a_later_release_is_the_oldest_that_fits_and_has_dependencies_of_its_own_day(workspace):
    yearly(workspace, "app", "lib", "numpy")
    for name in ("lib", "numpy", "listed"):
        yearly(workspace, name)
    found = plan(workspace, 'dependencies.pip = ["app>=2022", "listed"]')
    assert [found[name] for name in ("app", "lib", "numpy", "listed")] == ["2022", "2022", "2021", "2021"]


def test_a_package_that_did_not_exist_yet_gets_its_first_release(workspace):
    yearly(workspace, "app", years=(2022, 2023))
    assert plan(workspace, 'dependencies.pip = ["app"]')["app"] == "2022"


def test_a_release_of_the_day_that_conflicts_with_a_pin_gives_way_to_the_nearest(workspace):
    yearly(workspace, "lib")
    yearly(workspace, "app", "lib<2022", years=(2020, 2021))
    yearly(workspace, "app", "lib", years=(2022, 2023))
    assert plan(workspace, 'dependencies.pip = ["app", "lib==2022"]')["app"] == "2022"


def test_distributions_that_share_files_share_a_version(workspace):
    yearly(workspace, "opencv-python")
    yearly(workspace, "opencv-contrib-python")
    workspace.wheel("app", "1", "opencv-python", day="2021-01-01")
    assert (
        plan(workspace, 'dependencies.pip = ["app", "opencv-contrib-python==2020"]')["opencv-python"]
        == "2020"
    )


def test_the_framework_is_the_days_or_else_the_oldest_that_serves_the_card(workspace):
    workspace.torch("2.6.0", "12.4", day="2025-01-29")
    workspace.torch("2.7.1", "12.6", day="2025-06-04")
    for version, day in (("2.8.0", "2025-08-06"), ("2.9.0", "2025-10-15")):
        workspace.torch(version, cubins=("86", "120"), day=day)
    text = 'frameworks.torch = "*"'
    assert plan(workspace, text, "2025-03-01")["torch"] == "2.6.0"
    assert plan(workspace, text, "2025-03-01", ("--gpu", "RTX 5090", "--driver", "580"))["torch"] == "2.8.0"


def test_conda_packages_are_those_of_the_day_where_they_can_be(workspace):
    for year in range(2020, 2026):
        workspace.python_package("app", str(year), depends=["lib"], timestamp=built(year))
        workspace.python_package("lib", str(year), timestamp=built(year))
        workspace.channel.add("tool", str(year), timestamp=built(year))
    workspace.channel.add("picky", "1", depends=["tool >=2022"], timestamp=built(2020))
    found = plan(workspace, 'dependencies.conda = ["app", "tool", "picky"]')
    assert [found[name] for name in ("app", "lib", "tool")] == ["2021", "2021", "2022"]


def test_an_index_without_upload_times_is_named(workspace):
    workspace.wheel("app", "1")
    workspace.wheel("app", "2")
    spec = workspace.spec('dependencies.pip = ["app"]')
    answer = workspace.ok("plan", "-f", spec, "--as-of", "2021-06-01", *AMPERE)
    assert names(answer["plans"][0])["app"] == "2"
    assert "gives no upload times" in said(answer)


def test_without_a_wheel_for_this_python_the_next_release_with_one_is_taken(workspace):
    workspace.wheel("native", "2.0", tag="cp37-cp37m-manylinux_2_17_x86_64", day="2021-01-15")
    workspace.wheel("native", "2.1", tag=LINUX_WHEEL, day="2021-09-15")
    workspace.wheel("native", "1.9", tag=LINUX_WHEEL, day="2023-01-15")  # an older series, still kept up
    (workspace.index.folder / "native/native-0.1.tar.gz").write_text("from before there were wheels")
    (workspace.index.folder / "native/native-1.0-py36+-none-any.whl").write_text("with a malformed tag")
    workspace.index.relist("native")
    assert plan(workspace, 'dependencies.pip = ["native"]')["native"] == "2.1"


@pytest.mark.parametrize("listed", ['frameworks.torch = "*"\n', ""])
def test_a_framework_of_the_day_that_has_no_solution_gives_way_to_a_later_one(workspace, listed):
    workspace.wheel("app", "1", "torch", day="2021-01-01")
    workspace.torch("2.6.0", day="2020-01-15")
    workspace.torch("2.7.1", day="2021-01-15", cuda="12.6")
    workspace.torch("2.8.0", day="2022-01-15")
    workspace.split_cuda("12.6", "12.8")
    workspace.channel.add("cuda-nvcc", "12.8.93", depends=["cuda-version 12.8.*"])  # and none for 12.6
    text = listed + 'cuda.components = ["nvcc"]\ndependencies.pip = ["app"]'
    assert plan(workspace, text)["torch"] == "2.8.0"


def test_numpy_leaves_its_day_where_a_dependency_of_the_framework_needs_that(workspace):
    for year, version in ((2020, "1.24.3"), (2021, "1.25.2"), (2022, "1.26.4"), (2023, "2.2.0")):
        workspace.python_package("numpy", version, timestamp=built(year))
        workspace.wheel("numpy", version, day=f"{year}-01-15")
    workspace.wheel("app", "1", "numpy", day="2021-01-15")
    workspace.wheel("dtypes", "1", "numpy>=1.26", day="2022-01-15")
    workspace.torch("2.8.0", requires=["dtypes"], day="2022-01-15")
    assert plan(workspace, 'frameworks.torch = "*"\ndependencies.pip = ["app"]')["numpy"] == "1.26.4"


def test_an_upper_bound_is_not_dodged_by_a_release_from_before_it_was_written(workspace):
    yearly(workspace, "lib")
    yearly(workspace, "app", "lib", years=(2020, 2022, 2023))
    yearly(workspace, "app", "lib<2022", years=(2021,))
    assert plan(workspace, 'dependencies.pip = ["app", "lib==2022"]')["app"] == "2022"
