"""Locks keep up with all that changes a plan, and no command takes away what the user made."""

import shutil
from pathlib import Path

import pytest

from conda_gpuenv import api
from conda_gpuenv.lockfile import read_lock
from support.fakes import put
from support.packages import SITE_PACKAGES, make_wheel
from support.sandbox import codes
from support.sources import add_setuptools, setup_py
from support.workspace import names, own, said

CHECK = ("lock", "-f", "spec.toml", "--check")


@pytest.fixture
def workspace(workspace):
    for name in ("aa", "bb", "cc"):
        workspace.wheel(name, "1")
    return workspace


def locked(path="spec.lock"):
    return {p.name: p.version for plan in read_lock(Path(path)).plans() for p in plan.pip}


def from_a_lock(workspace, *lines):
    workspace.ok("lock", "-f", workspace.spec(f"dependencies.pip = {list(lines)}"), "--cpu")
    return own(workspace, "create", "--lock", "spec.lock")


def by_hand(workspace, name, version):
    for old in workspace.prefix.glob(f"{SITE_PACKAGES}/{name}-*"):
        shutil.rmtree(old)
    folder = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    listing = f"{folder}/METADATA,,\n{folder}/RECORD,,\n"
    put(workspace.prefix / SITE_PACKAGES / folder, {"METADATA": metadata, "RECORD": listing})


@pytest.fixture
def surprising(workspace):
    """A package that requires aa while it is planned, and bb once it is built."""
    add_setuptools(workspace)
    needs = "['bb' if 'my env' in sys.prefix else 'aa']"
    script = setup_py("lab", "import sys", install_requires=needs)
    put(workspace.sandbox.folder / "lab", {"setup.py": script, "lab.py": ""})


def test_the_lock_that_add_writes_has_what_the_real_build_requires(workspace, surprising):
    from_a_lock(workspace, "cc")
    before = Path("spec.lock").read_bytes()
    assert names(own(workspace, "add", "./lab")["plans"][0], "pip") == locked()
    assert set(locked()) == {"bb", "cc", "lab"}
    own(workspace, "undo")
    assert Path("spec.lock").read_bytes() == before


def test_a_lock_is_out_of_date_once_a_build_has_required_more(workspace, surprising):
    workspace.ok("lock", "-f", workspace.spec('dependencies.pip = ["./lab"]'), "--cpu")
    assert "lock again" in said(workspace.from_lock("--no-check"))
    assert "what lab requires" in said(workspace.run(*CHECK))
    workspace.ok("lock", "-f", "spec.toml")
    assert set(locked()) == {"bb", "lab"}
    workspace.ok(*CHECK)


@pytest.mark.parametrize(("locked_later", "expected"), [(False, "2"), (True, "1")])
def test_add_keeps_an_upgrade_unless_the_lock_is_later(workspace, locked_later, expected):
    from_a_lock(workspace, "aa")
    workspace.wheel("aa", "2")
    own(workspace, "update", "--upgrade")
    assert locked() == {"aa": "1"}
    workspace.wheel("aa", "3")
    if locked_later:
        workspace.ok("lock", "-f", "spec.toml", "--with", "cc")
    assert names(own(workspace, "add", "--pip", "bb")["plans"][0])["aa"] == locked()["aa"] == expected


@pytest.mark.parametrize(
    ("file", "code"),
    [
        ("lab/packages.txt", "needs = open('packages.txt').read().split()"),
        ("lab/needs.py", "import sys; sys.path.append('.')\nfrom needs import needs"),
        ("all.txt", "import pathlib\nneeds = (pathlib.Path.cwd().parent / 'all.txt').read_text().split()"),
    ],
)
def test_check_notices_any_file_that_a_script_takes_its_requirements_from(workspace, file, code):
    add_setuptools(workspace)
    put(workspace.sandbox.folder, {"lab/setup.py": setup_py("lab", code, install_requires="needs")})
    form = "needs = [{!r}]" if file.endswith(".py") else "{}"
    put(workspace.sandbox.folder, {file: form.format("aa"), "lab/lab.py": ""})
    workspace.ok("lock", "-f", workspace.spec('dependencies.pip = ["./lab"]'), "--cpu")
    Path(file).write_text(form.format("bb"))
    assert codes(workspace.run(*CHECK)) == ["lock-outdated"]


def test_check_notices_a_wheel_that_was_built_again_in_a_folder_of_wheels(workspace):
    make_wheel("wheels", "given", "1.0", {"given.py": "V = 1"})
    workspace.spec('dependencies.pip = ["given"]\nsources.find-links = ["wheels"]')
    workspace.ok("lock", "-f", "spec.toml", "--cpu")
    workspace.ok(*CHECK)
    make_wheel("wheels", "given", "1.0", {"given.py": "V = 2"})
    assert codes(workspace.run(*CHECK)) == ["lock-outdated"]
    workspace.ok("lock", "-f", "spec.toml")
    workspace.ok(*CHECK)


@pytest.mark.parametrize("line", ["./lab", "-e ./lab", "./lab[more]"])
def test_a_folder_that_a_flag_names_moves_with_the_lock(workspace, monkeypatch, line):
    project = '[project]\nname = "lab"\nversion = "1"\noptional-dependencies.more = []\n'
    put(Path("one"), {"lab/pyproject.toml": project, "spec.toml": 'dependencies.pip = ["aa"]'})
    monkeypatch.chdir("one")
    workspace.ok("lock", "-f", "spec.toml", "--cpu", f"--with={line}")
    assert str(Path.cwd()) not in Path("spec.lock").read_text()
    monkeypatch.chdir(Path.cwd().rename(Path.cwd().with_name("two")))
    workspace.ok(*CHECK)


def test_undo_keeps_an_edit_of_the_environments_own_copy(workspace):
    own(workspace, "create", "--recipe", workspace.spec('dependencies.pip = ["aa"]'), "--cpu")
    copy = workspace.prefix / "etc/gpuenv/spec.toml"
    own(workspace, "add", "--pip", "bb")
    added = copy.read_text()
    copy.write_text(edited := added.replace('"bb"', '"bb", "cc"'))
    assert "has changed since the last add" in said(workspace.run("undo", "-p", workspace.prefix, "-y"))
    assert copy.read_text() == edited
    copy.write_text(added)
    assert "bb" not in names(own(workspace, "undo")["plans"][0])


def test_undo_leaves_a_wheel_that_was_the_users_before_add(workspace):
    workspace.create('dependencies.pip = ["aa"]', ["--cpu"])
    by_hand(workspace, "bb", "1")
    own(workspace, "add", "--pip", "bb")
    own(workspace, "undo")
    assert own(workspace, "update")["changes"] == []
    assert list(workspace.prefix.glob(f"{SITE_PACKAGES}/bb-1.dist-info"))


def test_undo_leaves_a_conda_package_that_was_the_users_before_add(workspace):
    workspace.python_package("table", "1.0")
    workspace.create('dependencies.pip = ["aa"]', ["--cpu"])
    workspace.sandbox.conda("install", "-p", workspace.prefix, "-y", "table")
    own(workspace, "add", "table")
    own(workspace, "undo")
    assert own(workspace, "update")["changes"] == []
    assert workspace.output("import table; print('kept')") == "kept"


def test_a_version_that_was_changed_by_hand_is_exported_and_named_by_lock(workspace):
    from_a_lock(workspace, "aa")
    workspace.wheel("aa", "2")
    by_hand(workspace, "aa", "2")
    assert "aa==2" in workspace.ok("export", "-p", workspace.prefix)["text"]
    assert "not in the lock: aa==2" in said(workspace.ok("lock", "-p", workspace.prefix))


def test_export_replaces_no_file_that_its_plan_comes_from(workspace):
    files = {"spec.toml": 'extends = "./base.toml"', "base.toml": 'dependencies.pip = ["aa"]'}
    put(Path(), files | {"dev.txt": "-r core.txt", "core.txt": "aa", "other.txt": "bb"})
    workspace.ok("lock", "-f", "spec.toml", "--cpu")
    export = ("export", "--cpu", "--force", "--format", "requirements", "-o")
    for flags in ("base.toml -f spec.toml", "spec.toml --lock spec.lock", "core.txt -f dev.txt"):
        assert "even --force" in said(workspace.run(*export, *flags.split()))
    workspace.ok(*export, "other.txt", "-f", "dev.txt")


def test_remove_takes_a_source_along_with_its_last_requirement(workspace):
    wheel = make_wheel("wheels", "given", "1.0", {"given.py": ""})
    text = '[project]\nname = "lab"\nversion = "1"\ndependencies = ["aa", "given"]\n'
    text += (
        f'[dependency-groups]\ndev = ["Given>=1"]\n[tool.uv.sources]\ngiven.path = "wheels/{wheel.name}"\n'
    )
    file = workspace.spec(text, "pyproject.toml")
    own(workspace, "create", "-f", file, "--cpu")
    own(workspace, "remove", "given")
    assert wheel.name in file.read_text()
    own(workspace, "remove", "--group", "dev", "given")
    assert "given" not in file.read_text()


def test_one_path_stands_for_a_list_of_one(workspace):
    workspace.create('dependencies.pip = ["aa"]', ["--cpu"])
    (listed,) = api.list_environments(prefixes=str(workspace.prefix)).environments
    assert listed.prefix == workspace.prefix


def test_update_leaves_a_lock_only_when_a_folder_of_its_spec_gives_another_plan(workspace):
    add_setuptools(workspace)
    script = setup_py("lab", install_requires="open('requirements.txt').read().split()")
    put(Path("lab"), {"setup.py": script, "lab.py": "", "requirements.txt": "aa"})
    from_a_lock(workspace, "./lab")
    Path("lab/requirements.txt").write_text("aa\n\n")
    assert "no longer fits" not in said(own(workspace, "update", "--dry-run"))
    Path("lab/requirements.txt").write_text("aa\nbb\n")
    assert "bb" in names(own(workspace, "update", "--dry-run")["plans"][0])
    answer = workspace.run("update", "--lock", "spec.lock", "-p", workspace.prefix, "-y")
    assert codes(answer) == ["lock-outdated"]


def test_undo_says_that_a_removed_token_does_not_come_back(workspace, serve):
    url = f"{serve(workspace.index.folder).url}/cc/cc-1-py3-none-any.whl?token=hunter2secret"
    workspace.create(f'dependencies.pip = ["aa", "cc @ {url}"]', ["--cpu"])
    own(workspace, "remove", "cc")
    assert "without its password or token" in said(own(workspace, "undo"))
