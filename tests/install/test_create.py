import json
import os
import sys
from dataclasses import replace

import pytest

from conda_gpuenv.install import apply
from conda_gpuenv.install.link.wheels import in_rounds
from conda_gpuenv.models.findings import Code, Finding, warning
from conda_gpuenv.prefix.record import read_record
from support.harness import contents, refusal

INSTALLERS = pytest.mark.parametrize("installer", ["uv", "pip"])


@INSTALLERS
def test_installs_exactly_the_plan(harness, installer):
    harness.wheel("unplanned")
    wheel = harness.wheel("tool", requires=["unplanned"])
    plan = harness.plan(harness.conda("data"), wheel, pins=("data 1.*",), variables={"MODELS": "here"})
    harness.create(plan, installer=installer)

    assert harness.output("import tool; print(tool.VERSION)") == "1"
    assert not (harness.site / "unplanned").exists()
    listed = json.loads(harness.sandbox.conda("list", "-p", harness.prefix, "--json", check=True).stdout)
    assert {row["name"] for row in listed} == {"python", "data", "tool"}
    assert "data 1.*" in (harness.prefix / "conda-meta/pinned").read_text()
    assert "'data'" in (harness.prefix / "conda-meta/history").read_text()
    assert read_record(harness.prefix).pip == {"tool": wheel.sha256}
    assert (harness.sandbox.home / ".conda/environments.txt").read_text() == f"{harness.prefix}\n"
    assert not [path.name for path in harness.prefix.glob(".*") if path.name != ".lock"]


@INSTALLERS
def test_pip_freeze_shows_versions_and_true_urls_not_our_cache(harness, installer):
    direct = replace(harness.wheel("direct"), origin="url")
    harness.create(harness.plan(harness.wheel("listed"), direct), installer=installer)
    frozen = harness.sandbox.run(sys.executable, "-m", "pip", "freeze", "--path", harness.site, check=True)
    assert frozen.stdout.splitlines() == [f"direct @ {direct.url}#sha256={direct.sha256}", "listed==1"]


@INSTALLERS
def test_the_callers_pip_and_python_settings_do_not_divert_wheels(harness, configure, installer):
    elsewhere = str(harness.folder / "elsewhere")
    configure(PIP_TARGET=elsewhere, PIP_REQUIRE_VIRTUALENV="1", UV_REQUIRE_HASHES="1", VIRTUAL_ENV=elsewhere)
    harness.create(harness.plan(harness.wheel("tool")), installer=installer)
    assert (harness.site / "tool").is_dir()


@INSTALLERS
def test_of_overlapping_wheels_the_last_by_name_wins(harness, installer):
    names = ["opencv-python-headless", "opencv-contrib-python", "opencv-python"]
    wheels = [harness.wheel(name, files={"cv2/__init__.py": f"FROM = {name!r}"}) for name in names]
    harness.create(harness.plan(*wheels), installer=installer)
    assert harness.output("import cv2; print(cv2.FROM)") == "opencv-python-headless"


def test_only_wheels_that_really_clash_wait_for_each_other():
    shared = {"nvidia/__init__.py": 0}
    rounds = in_rounds({"d": {"y": 1}, "c": {"x": 1, "y": 1}, "b": shared, "a": {"x": 1, **shared}})
    assert rounds == [["a", "b"], ["c"], ["d"]]


def test_noarch_packages_are_not_compiled_yet_conda_removes_them_whole(harness):
    link = {"noarch": {"type": "python"}, "package_metadata_version": 1}
    files = {"site-packages/pure/__init__.py": "", "info/link.json": json.dumps(link)}
    harness.create(harness.plan(harness.conda("pure", files=files, subdir="noarch", noarch="python")))
    assert os.listdir(harness.site / "pure") == ["__init__.py"]
    harness.sandbox.run(harness.prefix / "bin/python", "-c", "import pure", check=True)
    harness.sandbox.conda("remove", "-y", "--force", "-p", harness.prefix, "pure", check=True)
    assert not (harness.site / "pure").exists()


def test_post_link_scripts_run_activated_and_in_the_order_of_dependencies(harness):
    def logging(name, **options):
        return harness.conda(
            name, files={f"bin/.{name}-post-link.sh": f'echo {name} >>"$CONDA_PREFIX/log"'}, **options
        )

    harness.create(harness.plan(logging("app", depends=["base"]), logging("base")))
    assert (harness.prefix / "log").read_text().split() == ["base", "app"]


def failing_plans(harness):
    not_a_wheel = harness.sandbox.write("bad-1-py3-none-any.whl", "text")
    return {
        "post-link": harness.plan(
            harness.conda("bad", files={"bin/.bad-post-link.sh": "echo no luck; false"})
        ),
        "wheel": harness.plan(harness.file(not_a_wheel, "bad")),
        "platform": harness.plan(harness.wheel("bad", tag="py3-none-win_amd64")),
    }


@pytest.mark.parametrize(
    ("fault", "words"), [("post-link", "no luck"), ("wheel", "not a valid wheel"), ("platform", "platform")]
)
def test_a_failed_create_leaves_no_prefix(harness, fault, words):
    assert words in refusal(harness.create, failing_plans(harness)[fault]).message
    assert not harness.prefix.exists()
    assert not (harness.sandbox.home / ".conda/environments.txt").read_text()


def test_an_error_from_the_check_undoes_it_and_a_warning_does_not(harness):
    error, slow = Finding(Code.CPU_BUILD, "no"), warning(Code.PTX_ONLY, "slow")
    harness.prefix.mkdir()
    assert refusal(harness.create, harness.plan(), check=lambda prefix: [error]) == error
    assert contents(harness.prefix) == {}
    assert harness.create(harness.plan(), check=lambda prefix: [slow]) == [slow]


def test_force_keeps_the_old_environment_until_the_new_one_is_whole(harness):
    harness.create(harness.plan(harness.conda("old"), harness.wheel("tool")))
    before, new = contents(harness.prefix), harness.plan(harness.conda("new"))
    assert refusal(harness.create, new).code is Code.PREFIX_EXISTS
    assert (
        refusal(harness.create, failing_plans(harness)["post-link"], force=True).code is Code.INSTALL_FAILED
    )
    assert contents(harness.prefix) == before
    harness.create(new, force=True)
    assert os.listdir(harness.prefix / "share") == ["new.txt"]
    assert not (harness.site / "tool").exists()


def test_force_spares_other_folders_base_and_the_active_environment(harness, configure):
    project = harness.sandbox.write("project/thesis.tex", "work").parent
    assert "not a conda environment" in refusal(apply.require_free, project, True).message
    assert "not a folder" in refusal(apply.require_free, project / "thesis.tex/env", True).message
    assert "base" in refusal(apply.require_free, type(project)(sys.prefix), True).message
    harness.create(harness.plan())
    (harness.folder / "alias").symlink_to(harness.prefix)
    configure(CONDA_PREFIX=str(harness.folder / "alias"))
    assert "active" in refusal(apply.require_free, harness.prefix, True).message


def test_a_link_script_has_what_activation_gives_without_a_start_of_conda(harness, configure):
    configure(CONDA_EXE="/bin/false")
    files = {
        "etc/conda/activate.d/base.sh": "export FROM_BASE=yes",
        "bin/.base-post-link.sh": 'echo "$FROM_BASE $(type -t conda) ${PATH%%:*}" >"$CONDA_PREFIX/log"',
    }
    harness.create(harness.plan(harness.conda("base", files=files)))
    assert (harness.prefix / "log").read_text() == f"yes function {harness.prefix}/bin\n"
