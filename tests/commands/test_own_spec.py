"""An environment remembers its spec, and `list` shows it."""

import shutil
from pathlib import Path

import pytest

from conda_gpuenv import api
from conda_gpuenv.lockfile import read_lock
from conda_gpuenv.prefix.origin import ORIGIN_PATH, SPEC_COPY
from conda_gpuenv.prefix.record import RECORD_PATH
from support.harness import contents
from support.sandbox import codes
from support.workspace import AMPERE, PASCAL, names, said

SPEC = 'frameworks.paddle = "*"\ndependencies.pip = ["app"]\n'


@pytest.fixture
def workspace(workspace):
    workspace.cuda_11().paddle()
    workspace.wheel("app", "1.0")
    workspace.wheel("extra", "1.0")
    return workspace


def update(workspace, *flags):
    answer = workspace.ok("update", "-p", workspace.prefix, "-y", *flags)
    return {change["name"]: change["planned"].split()[0] for change in answer["changes"]}


def test_update_lock_and_export_need_only_the_environment(workspace, monkeypatch):
    workspace.create(SPEC + 'name = "another"', PASCAL)
    workspace.wheel("app", "2.0")
    monkeypatch.chdir(workspace.sandbox.home)
    monkeypatch.setenv("CONDA_PREFIX", str(workspace.prefix))
    assert "app==1.0" in workspace.ok("export")["text"]
    locked = workspace.ok("lock")
    assert locked["lock"] == str(workspace.sandbox.folder / "spec.lock")
    assert (locked["plans"][0]["target"]["gpus"], names(locked["plans"][0])["app"]) == (["6.1"], "1.0")
    workspace.ok("lock", "--check")
    assert names(workspace.ok("lock", "--upgrade")["plans"][0])["app"] == "2.0"
    workspace.spec(SPEC.replace('"app"', '"app", "extra"') + 'name = "another"')
    assert [change["name"] for change in workspace.ok("update", "-y")["changes"]] == ["extra"]
    assert update(workspace, "--upgrade") == {"app": "2.0"}


def test_a_projects_file_is_read_again_with_the_same_flags(workspace, monkeypatch):
    project = '[project]\nname = "p"\nversion = "1"\ndependencies = ["paddlepaddle-gpu"]\n'
    file = workspace.spec(project + 'optional-dependencies.more = ["extra"]\n', "project/pyproject.toml")
    flags = [
        "--extra",
        "more",
        "--no-install-project",
        "--with",
        "app",
        "-c",
        "./channel",
        "--override-channels",
    ]
    workspace.ok("create", "-f", "project", "-p", workspace.prefix, *flags, *AMPERE)
    monkeypatch.chdir(workspace.sandbox.home)
    assert update(workspace) == {}
    file.rename(file.with_name("away"))
    assert update(workspace) == {}
    file.write_text(project + "optional-dependencies.more = []\n")
    assert update(workspace) == {"extra": "-"}


def test_an_environment_of_the_first_release_learns_its_spec(workspace):
    workspace.create(SPEC)
    for name in (ORIGIN_PATH, SPEC_COPY):
        (workspace.prefix / name).unlink()
    refused = workspace.run("update", "-p", workspace.prefix)
    assert codes(refused) == ["usage"] and "-f SPEC" in said(refused)
    before = contents(workspace.prefix)
    update(workspace, "-f", "spec.toml", "--dry-run")
    assert contents(workspace.prefix) == before
    assert update(workspace, "-f", "spec.toml") == update(workspace) == {}
    (workspace.prefix / ORIGIN_PATH).write_text('{"format": 1, "file": 7}')
    assert codes(workspace.run("update", "-p", workspace.prefix)) == ["invalid-file"]
    assert update(workspace, "-f", "spec.toml") == update(workspace) == {}


def test_the_copy_stands_in_also_after_a_clone_and_a_rename(workspace, serve):
    # conda rewrites the old prefix wherever it stands, and this project's path starts with it.
    workspace.prefix = workspace.sandbox.folder / "ocr"
    project = workspace.sandbox.folder / "ocr-project"
    (project / "wheels").mkdir(parents=True)
    wheel = Path(shutil.move(workspace.wheel("local", "1.0"), project / "wheels"))
    index = serve(workspace.index.folder).url.replace("://", "://me:hunter2secret@")
    text = SPEC.replace('"app"', f'"app", "./wheels/{wheel.name}"') + f'sources.index-url = "{index}"'
    spec = workspace.spec(text, "ocr-project/spec.toml")
    workspace.ok("create", "-f", spec, "-p", workspace.prefix, *AMPERE)
    assert b"hunter2" not in b"".join(filter(None, contents(workspace.prefix / "etc/gpuenv").values()))
    workspace.sandbox.conda("create", "-y", "-n", "clone", "--clone", workspace.prefix, check=True)
    workspace.sandbox.conda("rename", "-y", "-n", "clone", "renamed", check=True)
    listed = {each["name"]: each["spec"] for each in workspace.ok("list")["environments"]}
    assert listed["renamed"] == str(spec)
    spec.unlink()
    answer = workspace.ok("update", "-n", "renamed", "-y")
    assert answer["changes"] == [] and "has gone" in said(answer)
    assert "local" in names(answer["plans"][0])
    workspace.spec(text.replace('"app"', '"app", "extra"'), "ocr-project/spec.toml")
    assert "extra" in names(workspace.ok("update", "-n", "renamed", "--dry-run")["plans"][0])


def test_an_environment_from_a_lock_follows_it_and_finds_its_spec(workspace):
    spec = workspace.spec(SPEC, "project/gpu.toml")
    workspace.spec('frameworks.torch = "*"', "project/another.toml")
    workspace.ok("lock", "-f", spec, "-o", "project/team.lock", *AMPERE)
    workspace.ok("create", "--lock", "project/team.lock", "-p", workspace.prefix, *AMPERE)
    workspace.wheel("app", "2.0")
    assert workspace.ok("lock", "-p", workspace.prefix, "--upgrade")["lock"].endswith("team.lock")
    assert update(workspace) == {"app": "2.0"}
    workspace.ok("add", "extra", "-p", workspace.prefix, "-y")
    (plan,) = read_lock(Path("project/team.lock")).targets.values()
    assert "extra" in [package.name for package in plan.pip] and "extra" in spec.read_text()
    assert api.list_environments(prefixes=[workspace.prefix]).environments[0].origin.lock.name == "team.lock"
    spec.write_text(SPEC)
    assert update(workspace) == {"extra": "-"}


def test_a_lock_without_its_spec_is_followed_but_not_edited(workspace):
    workspace.ok("lock", "-f", workspace.spec(SPEC), *AMPERE)
    Path("spec.toml").unlink()
    workspace.ok("create", "--lock", "spec.lock", "-p", workspace.prefix, *AMPERE)
    for command in (["add", "extra"], ["lock"], ["update", "--upgrade"]):
        assert "spec was not found" in said(workspace.run(*command, "-p", workspace.prefix))
    Path("spec.lock").unlink()
    assert update(workspace) == {}
    assert "app==1.0" in workspace.ok("export", "-p", workspace.prefix)["text"]


def test_list_judges_each_environment_and_passes_a_damaged_one(workspace, configure):
    def listed(*flags):
        answer = workspace.ok("list", *flags)
        return {each["name"]: each for each in answer["environments"] if each["name"]}, said(answer)

    workspace.ok("create", "--recipe", "paddle", "-n", "ocr", *AMPERE)
    envs = workspace.sandbox.folder / "envs"
    for name in ("damaged", "plain"):
        shutil.copytree(envs / "ocr/conda-meta", envs / name / "conda-meta")
    workspace.sandbox.write(envs / "damaged" / RECORD_PATH, "{")
    configure(CONDA_OVERRIDE_CUDA="")
    found, text = listed()
    assert set(found) == {"ocr", "damaged"} and "is damaged" in text and "not judged" in text
    ocr = found["ocr"]
    assert (ocr["cuda"], ocr["target"]["gpus"], ocr["recipe"], ocr["fits"]) == (
        "11.8",
        ["8.6"],
        "paddle",
        None,
    )
    assert listed(*AMPERE)[0]["ocr"]["fits"] is True
    found, text = listed("--gpu", "8.6", "--driver", "440")
    assert found["ocr"]["fits"] is False and "needs driver" in text
    found, text = listed("--gpu", "3.7", "--driver", "470")
    assert found["ocr"]["fits"] is False and "has no kernels" in text
    configure(CONDA_OVERRIDE_CUDA="12.2", CONDA_OVERRIDE_CUDA_ARCH="8.6")
    rows = [" ".join(line.split()) for line in workspace.text("list")[1].out.splitlines()]
    assert "ocr paddle 2.6.2 11.8 8.6 yes own copy of the recipe paddle" in rows
