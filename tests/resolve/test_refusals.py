"""A refusal says who asked for each side of a conflict, in whole sentences."""

import io
import re
import tarfile
from pathlib import Path

from support.workspace import AMPERE, names

PADDLE = 'frameworks.paddle = "*"\n'
TORCH = 'frameworks.torch = "*"\n'


def test_the_catalogs_own_limit_is_not_blamed_on_the_user(workspace):
    workspace.cuda_11().paddle()
    for version in ("2.10.0", "3.0.2"):
        workspace.wheel("paddleocr", version)
    code, text = workspace.refusal(PADDLE + 'dependencies.pip = ["paddleocr==3.0.2"]')
    assert (code, "you require" in text) == ("unsatisfiable", False)
    assert "conda-gpuenv's catalog sets the limit paddleocr<3" in text
    assert "paddleocr==2.10.0 in place of paddleocr==3.0.2 gives paddle 2.6.2" in text


def test_a_limit_that_a_dependency_runs_into_is_traced_to_the_plugin(workspace):
    workspace.cuda_11().paddle()
    workspace.wheel("paddleocr", "3.0.2")
    workspace.wheel("reader", "1.0", "paddleocr>=3")
    _, text = workspace.refusal(PADDLE + 'dependencies.pip = ["reader"]')
    assert "- dependencies.pip: reader" in text
    assert re.search("- conda-gpuenv, .*paddleocr<3", text)
    assert not re.search(r"file:|\+gpuenv", text)


def test_a_dependency_that_needs_a_rejected_build_gets_that_builds_cause(workspace):
    workspace.torch("2.8.0", "12.8")
    workspace.torch("2.11.0", "13.0")
    workspace.wheel("server", "3.0", "torch==2.11.0")
    code, text = workspace.refusal('dependencies.pip = ["server"]', ("--gpu", "A100", "--driver", "550"))
    assert code == "driver-too-old"
    assert "The pip dependencies need torch 2.11.0" in text
    assert "Driver 580 or later gives torch 2.11.0" in text


def test_a_long_explanation_from_conda_ends_in_whole_sentences(workspace):
    for number in range(30):
        workspace.channel.add("app", f"1.{number}", depends=[f"part{number}"])
    _, text = workspace.refusal('dependencies.conda = ["app"]')
    *tree, last = text.partition("\nWho asks")[0].splitlines()
    assert (len(tree) < 16, tree[-1].endswith("."), "__" in text) == (True, True, False)
    assert Path(last.removeprefix("The full explanation is in ")[:-1]).read_text().count("part") >= 30


def test_a_failed_build_is_quoted_as_lines_with_its_log(workspace):
    backend = "for n in range(50): print('step', n)\nraise SystemExit('no compiler here')\n"
    project = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
    (workspace.index.folder / "ext").mkdir()
    with tarfile.open(workspace.index.folder / "ext/ext-1.0.tar.gz", "w:gz") as archive:
        for name, content in (("backend.py", backend), ("pyproject.toml", project)):
            member = tarfile.TarInfo(f"ext-1.0/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content.encode()))
    workspace.index.relist("ext")
    _, text = workspace.refusal('dependencies.pip = ["ext"]')
    assert "no compiler here" in map(str.strip, text.splitlines())
    assert "step 0\n" not in text
    assert "step 0\n" in Path(re.search(r"The full log is (.*)\.", text)[1]).read_text()
    workspace.wheel("ext", "0.9")
    assert names(workspace.plan('dependencies.pip = ["ext"]'))["ext"] == "0.9"


def test_a_search_that_runs_out_of_time_says_so_and_how_to_allow_more(workspace, configure):
    workspace.split_cuda("12.6")
    workspace.channel.add("cudnn", "9.10.2.21")
    for version, more in (("2.5.0", []), ("2.5.1", ["absent"])):
        workspace.channel.add("pytorch", version, build="cuda126_0", depends=["cudnn >=9.3", *more])
    assert workspace.plan(TORCH)["frameworks"]["torch"]["version"] == "2.5.0"
    configure(CONDA_PLUGINS_GPUENV_SEARCH_SECONDS="0")
    _, text = workspace.refusal(TORCH)
    assert "absent" in text
    assert "gave up after 0 seconds" in text
    assert "gpuenv_search_seconds" in text


def test_a_conflict_with_condas_numpy_does_not_hide_one_among_the_wheels(workspace):
    workspace.python_package("numpy", "1.24.3")
    workspace.wheel("numpy", "1.26.4")
    for version in ("1", "2"):
        workspace.wheel("dtypes", version)
    workspace.wheel("middle", "1", "dtypes==1")
    workspace.wheel("other", "1", "middle")
    workspace.wheel("accel", "1", "numpy>=1.26", "dtypes>=2")
    workspace.torch("2.8.0", requires=["accel==1"])
    spec = workspace.spec('frameworks.torch = "*"\ndependencies = {conda = ["numpy"], pip = ["other"]}')
    assert "dtypes==1" in workspace.run("plan", "-f", spec, *AMPERE)["findings"][0]["message"]
