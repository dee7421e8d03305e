"""`update` and `add` leave out the work that would end as it did before, and no other."""

from pathlib import Path

import pytest

from support.fakes import put
from support.harness import contents
from support.workspace import names, own, said

SPEC = 'dependencies.pip = ["app"]\n'
# It counts its imports, and takes up a package that it does not require.
APP = """
import sys
for finder in sys.meta_path[:1]:  # as importlib.metadata does before Python 3.10
    next(getattr(finder, "find_distributions", iter)(()), None)
with open({log!r}, "a") as log:
    log.write("x")
try:
    import extra
except ModuleNotFoundError:
    pass
"""


@pytest.fixture
def server(workspace, serve, configure):
    workspace.index.add("app", "1.0", {"app/__init__.py": APP.format(log=str(Path("imports").absolute()))})
    workspace.python_package("table", "1.0")
    server = serve(workspace.sandbox.folder)
    workspace.sandbox.use_channels(f"{server.url}/channel")
    configure(PIP_INDEX_URL=f"{server.url}/index")
    assert workspace.create(SPEC, ["--cpu"])["ready"]
    server.requests.clear()
    return server


def imports():
    return len(Path("imports").read_text())


def test_an_update_with_nothing_to_do_asks_no_server_and_imports_nothing(workspace, server):
    answer = own(workspace, "update")
    assert (answer["ready"], names(answer["plans"][0], "pip")) == (True, {"app": "1.0"})
    assert (server.requests, imports()) == ([], 1)


def test_an_edited_spec_is_solved(workspace, server):
    workspace.spec(f'{SPEC}dependencies.conda = ["table"]')
    assert "table" in names(own(workspace, "update")["plans"][0])


def test_a_new_pin_is_obeyed(workspace, server, configure):
    configure(CONDA_PINNED_PACKAGES="python=2.7")
    assert "python=2.7" in said(workspace.run("update", "-p", workspace.prefix, "-y"))


def test_other_channels_are_read(workspace, server):
    workspace.sandbox.use_channels(f"{server.url}/nowhere")
    assert "nowhere" in said(workspace.run("update", "-p", workspace.prefix, "-y"))


def test_a_package_that_was_removed_by_hand_comes_back(workspace, server):
    [metadata] = workspace.prefix.glob("lib/python3.??/site-packages/app-1.0.dist-info")
    metadata.rename(metadata.with_name("gone"))
    own(workspace, "update")
    assert metadata.is_dir()


def test_adding_a_wheel_reads_neither_the_channel_nor_the_other_packages(workspace, server):
    workspace.wheel("apart", "1.0")
    assert own(workspace, "add", "--pip", "apart")["ready"]
    assert (imports(), [path for path in server.requests if "/channel" in path]) == (1, [])


def test_the_added_wheel_is_imported(workspace, server):
    workspace.index.add("apart", "1.0", {"apart/__init__.py": "raise ValueError('no good')"})
    answer = own(workspace, "add", "--pip", "apart")
    assert (answer["ready"], "no good" in said(answer)) == (False, True)


@pytest.mark.parametrize(
    "files",
    [
        {"extra/__init__.py": "raise ValueError('no good')"},
        {"hook.pth": "import sys; sys.modules['app'] = None"},
    ],
    ids=["an optional import", "a .pth file"],
)
def test_a_wheel_that_can_break_another_has_that_one_imported(workspace, server, files):
    workspace.index.add("apart", "1.0", {"apart/__init__.py": "", **files})
    answer = own(workspace, "add", "--pip", "apart")
    assert (answer["ready"], "app 1.0 cannot be imported" in said(answer)) == (False, True)


@pytest.mark.parametrize("command", [["update"], ["add", "--pip", "apart"]])
def test_what_was_installed_by_hand_since_the_last_check_is_checked(workspace, server, command):
    workspace.wheel("apart", "1.0")
    [site] = workspace.prefix.glob("lib/python3.??/site-packages")
    files = {"extra.py": "raise ValueError('no good')", "extra-1.dist-info/RECORD": "extra.py,,"}
    put(site, {name: text.encode() for name, text in files.items()})
    answer = own(workspace, *command)
    assert (answer["ready"], "app 1.0 cannot be imported" in said(answer)) == (False, True)


def test_what_is_added_is_the_newest_release(workspace, server):
    workspace.wheel("apart", "1.0")
    own(workspace, "add", "--pip", "apart")
    own(workspace, "remove", "apart")
    workspace.wheel("apart", "2.0")
    workspace.python_package("table", "2.0")
    assert names(own(workspace, "add", "--pip", "apart")["plans"][0])["apart"] == "2.0"
    workspace.spec(f'{SPEC}dependencies.conda = ["table"]')
    assert names(own(workspace, "update")["plans"][0])["table"] == "2.0"


def test_a_failed_change_of_wheels_puts_theirs_back_and_leaves_work_on_the_others(workspace, server):
    workspace.wheel("lib", "1.0")
    own(workspace, "add", "--pip", "lib")
    before = contents(workspace.prefix)
    [site] = workspace.prefix.glob("lib/python3.??/site-packages")
    # Its import stands in for a user who saves two files while the command runs.
    saves = [
        f"open({str(file)!r}, 'a').write('\\n')"
        for file in (site / "app/mine.py", Path("spec.toml").absolute())
    ]
    workspace.index.add("lib", "2.0", {"lib/__init__.py": "\n".join(saves), "lib/new.py": ""})
    assert "was changed while" in said(
        workspace.run("add", "--pip", "lib==2.0", "-p", workspace.prefix, "-y")
    )
    (site / "app/mine.py").unlink()
    assert contents(workspace.prefix) == before
