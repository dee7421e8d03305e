"""A lock remembers its flags, notices all that changes its result, and moves with the environment."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from conda_gpuenv import api
from conda_gpuenv.lockfile import read_lock
from support.packages import make_wheel
from support.sandbox import codes
from support.workspace import AMPERE, names, own, said

PROJECT = """[project]
name = "lab"
version = "1"
dependencies = ["aa"]
optional-dependencies = { train = ["bb"], old = ["cc<2"], new = ["cc>=2"], broken = ["absent"] }
[dependency-groups]
dev = ["dd"]
"""
# A backend that needs no setuptools. It reads the requirements from a file, as many a setup.py does.
BACKEND = """import os, zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    requires = "".join(f"Requires-Dist: {name}\\n" for name in open("requirements.txt").read().split())
    files = {"lib.py": open("lib.py").read()}
    files["lib-1.dist-info/METADATA"] = "Metadata-Version: 2.1\\nName: lib\\nVersion: 1\\n" + requires
    files["lib-1.dist-info/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files["lib-1.dist-info/RECORD"] = "".join(f"{name},,\\n" for name in [*files, "lib-1.dist-info/RECORD"])
    with zipfile.ZipFile(os.path.join(folder, "lib-1-py3-none-any.whl"), "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return "lib-1-py3-none-any.whl"
"""


@pytest.fixture
def workspace(workspace):
    for name in ("aa", "bb", "cc", "dd"):
        workspace.wheel(name, "1")
    workspace.wheel("cc", "2")
    return workspace


@pytest.fixture
def library(workspace):
    workspace.spec(BACKEND, "lib/backend.py")
    workspace.spec("V = 1", "lib/lib.py")
    workspace.spec("", "lib/requirements.txt")
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    return workspace.spec(system, "lib/pyproject.toml").parent


def commit(folder):
    git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for command in ("init -q -b main", "add -A", "commit -q --allow-empty -m work"):
        subprocess.run([*git, *command.split()], check=True, capture_output=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def locked(path="spec.lock"):
    (plan,) = read_lock(Path(path)).targets.values()
    return {package.name: package.version for package in plan.pip}


def as_format_1(path):
    text = re.sub(r"(?ms)^\[(reading|folders)\b.*?\n\n|^ref = .*?\n", "", Path(path).read_text())
    Path(path).write_text(text.replace("format = 2", "format = 1"))


@pytest.mark.parametrize(("ref", "released"), [("@main", False), ("", False), ("@main", True)])
def test_a_commit_stays_until_it_is_upgraded_or_another_is_asked_for(workspace, library, ref, released):
    first, line = commit(library), f"lib @ git+{library.as_uri()}"
    spec = workspace.spec(f'dependencies.pip = ["{line}{ref}"]')
    workspace.ok("lock", "-f", spec, "--cpu")
    if released:
        as_format_1("spec.lock")
    workspace.from_lock()
    second = commit(library)
    assert [change["name"] for change in own(workspace, "add", "--pip", "aa")["changes"]] == ["aa"]
    spec.write_text(spec.read_text().replace('"aa"', '"bb"'))
    assert [change["name"] for change in own(workspace, "update")["changes"]] == ["aa", "bb"]
    workspace.ok("lock", "-f", spec)
    assert first in Path("spec.lock").read_text()
    (change,) = own(workspace, "update", "--upgrade-package", "lib")["changes"]
    assert second[:7] in change["planned"] and second in Path("spec.lock").read_text()
    spec.write_text(f'dependencies.pip = ["{line}@{first}"]')
    workspace.ok("lock", "-f", spec)
    assert second not in Path("spec.lock").read_text()


def test_a_lock_keeps_its_flags_until_it_is_told_to_forget_them(workspace):
    workspace.create('dependencies.pip = ["aa"]', ["--cpu"])
    workspace.ok("lock", "-f", "spec.toml", "--cpu", "--with", "dd")
    workspace.ok("lock", "-f", "spec.toml", "--check")
    assert "other flags" in said(workspace.run("lock", "-f", "spec.toml", "--check", "--with", "cc"))
    assert "dd" not in names(own(workspace, "add", "--pip", "bb")["plans"][0])
    assert set(locked()) == {"aa", "bb", "dd"}
    own(workspace, "update", "--lock", "spec.lock")
    assert "dd" in names(own(workspace, "remove", "bb")["plans"][0])
    workspace.ok("lock", "-f", "spec.toml", "--cpu", "--forget-flags")
    assert set(locked()) == {"aa"}


def test_a_released_lock_with_unknown_flags_is_not_rewritten_without_them(workspace):
    workspace.create('dependencies.pip = ["aa"]', ["--cpu"])
    workspace.ok("lock", "-f", "spec.toml", "--cpu", "--with", "dd")
    as_format_1("spec.lock")
    assert codes(workspace.run("add", "--pip", "bb", "-p", workspace.prefix, "-y")) == ["lock-outdated"]


@pytest.mark.parametrize("source", [("--lock", "spec.lock"), ("-f", "spec.toml", "--cpu")])
def test_add_leaves_the_environment_on_the_locks_versions(workspace, source):
    workspace.ok("lock", "-f", workspace.spec('dependencies.pip = ["aa", "dd"]'), "--cpu")
    own(workspace, "create", *source)
    workspace.wheel("aa", "2")
    workspace.wheel("dd", "2")
    workspace.ok("lock", "-f", "spec.toml", "--upgrade-package", "AA")
    assert names(own(workspace, "add", "--pip", "bb")["plans"][0], "pip") == locked()
    assert locked() == {"aa": "2", "bb": "1", "dd": "1"}
    assert "no 'ee'" in said(workspace.run("lock", "-f", "spec.toml", "-P", "ee"))


def test_check_notices_what_a_folder_or_a_file_brings_but_not_its_code(workspace, library):
    wheel = make_wheel("wheels", "given", "1.0", {"given.py": ""})
    spec = workspace.spec(f'dependencies.pip = ["./lib", "./wheels/{wheel.name}"]')
    check = ("lock", "-f", spec, "--check")
    workspace.ok("lock", "-f", spec, "--cpu")
    (library / "lib.py").write_text("V = 2")
    (library / "requirements.txt").write_text("\n")
    workspace.ok(*check)
    (library / "requirements.txt").write_text("aa\n")
    assert "requirements of lib" in said(workspace.run(*check))
    workspace.ok("lock", "-f", spec)
    assert "aa" in locked()
    make_wheel("wheels", "given", "1.0", {"given.py": "V = 2"})
    assert codes(workspace.run(*check)) == ["lock-outdated"]


def test_one_lock_holds_the_extras_and_groups(workspace):
    def installed(*flags):
        return names(workspace.ok("create", "--lock", "pyproject.lock", "-d", *flags)["plans"][0], "pip")

    file = workspace.spec(PROJECT, "pyproject.toml")
    assert "no plan with --extra broken" in said(workspace.ok("lock", "-f", ".", "--cpu"))
    assert installed() == {"aa": "1"}
    assert installed("--extra", "train,old", "--group", "dev") == {"aa": "1", "bb": "1", "cc": "1", "dd": "1"}
    for flags, text in {"old,new": "differ in cc", "broken": "has no plan", "trian": "train"}.items():
        assert text in said(workspace.run("create", "--lock", "pyproject.lock", "-d", "--extra", flags))
    own(workspace, "create", "--lock", "pyproject.lock", "--group", "dev")
    workspace.wheel("dd", "2")
    assert own(workspace, "update")["changes"] == []
    assert [c["name"] for c in own(workspace, "update", "--extra", "train")["changes"]] == ["bb"]
    workspace.ok("lock", "-p", workspace.prefix, "--check")
    file.write_text(PROJECT.replace('["dd"]', '["dd", "bb"]'))
    assert "group dev changed" in said(workspace.run("lock", "-f", ".", "--check"))
    workspace.ok("lock", "-f", ".")
    assert installed("--group", "dev") == {"aa": "1", "bb": "1", "dd": "1"}
    workspace.ok("export", "--lock", "pyproject.lock", "--format", "folder", "-o", "stick")
    assert len(list(Path("stick").rglob("*.whl"))) == 5


def test_parts_that_can_agree_do(workspace):
    text = '[project]\nname = "lab"\nversion = "1"\ndependencies = ["cc"]\n[dependency-groups]\n'
    workspace.spec(text + 'docs = ["bb"]\ndev = ["cc<2"]\n', "pyproject.toml")
    workspace.ok("lock", "-f", ".", "--cpu")
    assert locked("pyproject.lock") == {"cc": "1"}
    workspace.ok("create", "--lock", "pyproject.lock", "-d", "--group", "dev,docs")


def test_the_users_files_keep_their_links_owners_and_protection(workspace):
    workspace.create('dependencies.pip = ["aa"]', ["--cpu"])
    workspace.ok("lock", "-f", "spec.toml", "--cpu", "-o", "real.lock")
    Path("spec.lock").symlink_to("real.lock")
    owner = (65534, 100) if os.geteuid() == 0 else (os.getuid(), os.getgid())
    for name in ("spec.toml", "real.lock"):
        os.chown(name, *owner)
    own(workspace, "add", "--pip", "bb")
    workspace.ok("lock", "-f", "spec.toml", "--with", "dd")
    assert Path("spec.lock").is_symlink() and set(locked("real.lock")) == {"aa", "bb", "dd"}
    assert {(s.st_uid, s.st_gid) for s in map(os.stat, ("spec.toml", "real.lock"))} == {owner}
    Path("real.lock").chmod(0o444)
    assert "read-only" in said(workspace.run("lock", "-f", "spec.toml", "--upgrade"))
    for name in ("spec.toml", "spec.lock"):
        assert "even --force" in said(workspace.run("export", "-p", workspace.prefix, "-o", name, "--force"))
    request = api.Request(lock="spec.lock", settings=api.Settings.load(dry_run=True))
    for kind in ("requirements", "folder"):
        assert api.export(request, kind, "new").success and not Path("new").exists()


def test_what_was_installed_by_hand_is_exported_and_named_by_lock(workspace):
    workspace.python_package("table", "1.0")
    workspace.create('dependencies.pip = ["aa"]', ["--cpu"])
    workspace.sandbox.conda("install", "-y", "-p", workspace.prefix, "table", check=True)
    metadata = next(workspace.prefix.glob("lib/python*/site-packages")) / "cc-1.dist-info/METADATA"
    workspace.sandbox.write(metadata, "Name: cc\nVersion: 1\n")
    text = workspace.ok("export", "-p", workspace.prefix)["text"]
    assert "table=1.0" in text and "cc==1" in text
    assert "not in the lock: table and cc" in said(workspace.ok("lock", "-p", workspace.prefix))


def test_the_api_takes_one_name_for_a_list_and_refuses_an_unknown_format(workspace):
    request = api.Request(workspace.spec('dependencies.pip = ["aa"]'), cpu=True, with_packages="cc")
    assert [package.name for package in api.plan(request).plans[0].pip] == ["aa", "cc"]
    assert api.TargetSpec(gpus="A100").gpus == ("A100",)
    with pytest.raises(api.Refusal, match="requirements"):
        api.export(request, "requirement")


def test_a_folders_lock_has_the_groups_whichever_file_leads(workspace):
    workspace.spec(
        PROJECT.partition("dependencies")[0] + '[dependency-groups]\ndev = ["dd"]\n', "project/pyproject.toml"
    )
    workspace.spec("aa\n", "project/requirements.txt")
    path = workspace.ok("lock", "-f", "project", "--cpu")["lock"]
    workspace.ok("lock", "-f", "project", "--check")
    assert set(names(own(workspace, "create", "--lock", path, "--group", "dev")["plans"][0], "pip")) == {
        "aa",
        "dd",
    }
    assert set(names(own(workspace, "add", "bb")["plans"][0], "pip")) == {"aa", "bb", "dd"}
    workspace.ok("lock", "-f", "project", "--check")


def test_a_wheel_of_the_users_follows_a_new_python_and_stays_theirs(workspace):
    workspace.create('dependencies.pip = ["aa"]', ["--cpu"])
    site = next(workspace.prefix.glob("lib/python*/site-packages"))
    for name in ("cc", "absent"):
        workspace.sandbox.write(site / f"{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1\n")
    workspace.channel.add("python", "3.99.0", {"bin/python": "#!/bin/sh"})
    request = api.Request(python="3.99", settings=api.Settings.load(dry_run=True))
    changes = api.update(request, workspace.prefix).changes
    assert [(package.name, package.version) for package in changes.install] == [("aa", "1"), ("cc", "1")]
    assert list(changes.record.pip) == ["aa"]


def test_one_framework_or_conda_package_is_upgraded_alone(workspace):
    workspace.torch("2.7.1", "12.6")
    workspace.python_package("table", "1.0")
    workspace.create('frameworks.torch = "*"\ndependencies = { conda = ["table"], pip = ["aa"] }', AMPERE)
    workspace.torch("2.11.0", "13.0")
    workspace.python_package("table", "2.0")
    workspace.wheel("aa", "2")
    for name, versions in (("pytorch", ["2.11.0", "1.0", "1"]), ("table", ["2.11.0", "2.0", "1"])):
        planned = names(own(workspace, "update", "-P", name)["plans"][0])
        assert [planned[each] for each in ("torch", "table", "aa")] == versions


def test_rebuild_passes_the_cache_by_and_clean_keeps_a_build_in_use(workspace, library):
    backend = library / "backend.py"
    backend.write_text(BACKEND.replace('open("lib.py").read()', 'f"V = {os.urandom(8)!r}"'))
    workspace.spec('dependencies.pip = ["./lib", "aa"]')
    workspace.prefix = workspace.sandbox.folder / "envs/one"
    own(workspace, "create", "-f", "spec.toml", "--cpu")
    first = workspace.output("import lib; print(lib.V)")
    assert not [path for path in workspace.ok("clean")["removed"] if "/builds/" in path]
    assert "These are: lib" in said(workspace.run("update", "-p", workspace.prefix, "--rebuild", "aa"))
    own(workspace, "update", "--rebuild", "LIB")
    assert workspace.output("import lib; print(lib.V)") != first
