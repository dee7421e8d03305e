"""Poetry's tables, setup.py and setup.cfg, markers on paths and URLs, and comments in legacy encodings."""

import pytest
from packaging.markers import Marker
from packaging.requirements import Requirement

from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.models.machine import PLATFORMS, Machine
from conda_gpuenv.models.pip_requirements import marker_holds
from conda_gpuenv.models.spec import ReadOptions
from conda_gpuenv.resolve.dependencies import requirements_of
from conda_gpuenv.spec.markers import negated
from conda_gpuenv.spec.readers.setup_files import read_setup
from conda_gpuenv.spec.requirements import split_marker

POETRY = """\
[build-system]
requires = ["poetry-core"]
build-backend = "poetry.core.masonry.api"
[tool.poetry]
name = "Lab"
[tool.poetry.dependencies]
"""


def wanted(spec, platform="linux-64"):
    return requirements_of(spec, Machine(platform=platform), cpu=False)


def lines_for(spec, platform, python="3.11.0"):
    parts = map(split_marker, spec.pip)
    return [line for line, marker in parts if marker_holds(marker, python, platform)]


@pytest.mark.parametrize(
    ("entry", "line"),
    [
        ('"*"', "a"),
        ('"1.2.3"', "a==1.2.3"),
        ('"^1.2.3"', "a>=1.2.3,<2"),
        ('"^0.2.3"', "a>=0.2.3,<0.3"),
        ('"^0.0.3"', "a>=0.0.3,<0.0.4"),
        ('"^0.0"', "a>=0.0,<0.1"),
        ('"~1.2.3"', "a>=1.2.3,<1.3"),
        ('"~1"', "a>=1,<2"),
        ('"1.2.*"', "a==1.2.*"),
        ('">= 1.2 < 1.5, != 1.3"', "a>=1.2,<1.5,!=1.3"),
        ('"^2.1 || ^1.5"', "a>=2.1,<3"),
        ('{ version = "2.1.0+cu118", extras = ["b"] }', "a[b]==2.1.0+cu118"),
        (
            '{ version = "1", python = "<3.11", platform = "linux" }',
            'a==1; python_version < "3.11" and sys_platform == "linux"',
        ),
        ('{ git = "git@git.test:x/a.git", tag = "v1" }', "a @ git+ssh://git@git.test/x/a.git@v1"),
        ('{ url = "https://files.test/a.tar.gz" }', "a @ https://files.test/a.tar.gz"),
    ],
)
def test_poetrys_forms_of_a_dependency(load, entry, line):
    assert list(map(Requirement, load(f"{POETRY}a = {entry}", "pyproject.toml").pip)) == [Requirement(line)]


@pytest.mark.parametrize(
    ("python", "allowed"),
    [("^3.10", [10, 11, 12]), ("<3.12", [9, 10, 11]), ("3.10", [10]), ("~3.9 || ~3.11", [9, 11])],
)
def test_poetrys_python(load, python, allowed):
    spec = load(f'{POETRY}python = "{python}"\nsix = "*"', "pyproject.toml")
    assert [minor for minor in range(9, 13) if f"3.{minor}.4" in wanted(spec).python] == allowed


def test_poetrys_groups_extras_and_sources(load, write):
    text = f"""{POETRY}
torch = {{ version = "2.4.0", source = "gpu" }}
ops = [{{ path = "ops", develop = true, platform = "linux" }}, {{ version = "1", platform = "win32" }}]
wandb = {{ version = "*", optional = true }}
[tool.poetry.extras]
train = ["WandB"]
[tool.poetry.group.test.dependencies]
pytest = "*"
[[tool.poetry.source]]
name = "gpu"
url = "https://mirror.test/whl/cu121"
priority = "explicit"
[[tool.poetry.source]]
name = "team"
url = "https://team.test/simple"
priority = "primary"
"""
    plain = load(text, "pyproject.toml")
    assert lines_for(plain, "linux-64") == ["torch==2.4.0", "-e ./ops"]
    assert lines_for(plain, "win-64") == ["torch==2.4.0", "ops==1"]
    assert (plain.cuda.version, plain.sources.index_url) == ("==12.1.*", "https://team.test/simple")
    assert plain.project is None
    write("lab/__init__.py", "")
    full = load(text, "pyproject.toml", options=ReadOptions(extras=("train",), groups=("test",)))
    assert (full.pip[-2:], full.project) == (("wandb", "pytest"), "lab")
    assert load(text.replace('"Lab"', '"Lab"\npackage-mode = false'), "pyproject.toml").project is None


def test_a_fault_in_poetrys_table_names_its_key(refusal):
    assert "tool.poetry.dependencies.six: 'new!?'" in refusal(POETRY + 'six = "new!?"', "pyproject.toml")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("setup.cfg", "[options]\npython_requires = >=3.9, <3.12  # for now"),
        ("setup.py", "raise SystemExit\nPY = '>=3.9,<3.12'\nsetuptools.setup(python_requires=PY)"),
        ("pyproject.toml", POETRY + 'python = ">=3.9,<3.12"'),
    ],
)
def test_a_folders_python_holds(load, write, name, text):
    write(f"lib/{name}", text)
    python = wanted(load('dependencies.pip = ["-e ./lib[gpu]"]')).python
    assert ("3.11.4" in python, "3.12.0" in python) == (True, False)
    assert not wanted(load("""dependencies.pip = ["./lib; os_name == 'nt'"]""")).python
    with pytest.raises(Refusal, match=r"\./lib needs Python"):
        wanted(load('python = "3.12"\ndependencies.pip = ["./lib"]'))


@pytest.mark.parametrize(
    ("script", "lines"),
    [
        ("A = ['a']\nA += ['b']\nif mac: A.append('c')\nsetup(install_requires=A + ['d'])", ["a", "b", "d"]),
        ("with open('needs.txt') as f:\n  A = f.read().split()\nsetup(install_requires=A)", ["-r needs.txt"]),
        ("def read(name='needs.txt'): pass\nsetup(install_requires=read())", ["-r needs.txt"]),
        ("given = dict(install_requires=['a'])\nsetup(**given)", ["a"]),
        ("setup(install_requires=ask_the_machine())", None),
        ("print 'old'", None),
    ],
)
def test_setup_py_is_read_without_running_it(write, script, lines):
    write("needs.txt", "six")
    assert read_setup(write("setup.py", script).parent).requirements == lines


def test_uvs_sources_keep_their_markers(load):
    text = """[project]
name = "lab"
dependencies = ["a; sys_platform == 'win32'", "b>1"]
[tool.uv.sources]
a = { path = "ext" }
b = { git = "https://git.test/b", marker = "sys_platform == 'darwin'" }
"""
    spec = load(text, "pyproject.toml")
    assert lines_for(spec, "linux-64") == ["b>1"]
    assert lines_for(spec, "win-64") == ["./ext", "b>1"]
    assert lines_for(spec, "osx-arm64") == ["b @ git+https://git.test/b"]
    assert [path.name for path in spec.relative_paths] == ["ext"]


def test_a_negated_marker_holds_exactly_where_the_marker_does_not():
    marker = Marker(
        "os_name == 'nt' and python_version < '3.11' or ('ar' in sys_platform or python_version > '3.11')"
    )
    for target in ((python, platform) for python in ("3.10.1", "3.11.1", "3.12.1") for platform in PLATFORMS):
        assert marker_holds(negated(marker), *target) != marker_holds(marker, *target)


@pytest.mark.parametrize("start", ["torch @ ", ""])
def test_a_frameworks_wheel_is_chosen_by_its_marker(load, start):
    url = "https://files.test/torch-2.4.0%2Bcu121-cp{0}-cp{0}-{1}.whl".format
    lines = [
        f"{start}{url(310, 'linux_x86_64')} ; sys_platform == 'linux' and python_version == '3.10'",
        f"{start}{url(311, 'linux_x86_64')} ; sys_platform == 'linux' and python_version == '3.11'",
        f"{start}{url(310, 'win_amd64')} ; sys_platform == 'win32'",
    ]
    spec = load(f'python = "3.10"\ndependencies.pip = {lines}')
    assert (wanted(spec).frameworks["torch"].wheel, wanted(spec).pip) == (url(310, "linux_x86_64"), ())
    assert wanted(spec, "win-64").frameworks["torch"].wheel == url(310, "win_amd64")


@pytest.mark.parametrize(
    ("comment", "encoding"), [("機能", "shift_jis"), ("成功", "big5"), ("について", "shift_jis")]
)
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "a  # {0}\r\n# {0}\r\nb"),
        ("environment.yml", "dependencies:\n- pip:\n  - a  # {0}\n  - b"),
        ("spec.toml", 'dependencies.pip = [\n"a",  # {0}\n"b"]'),
    ],
)
def test_a_comment_in_a_legacy_encoding_changes_nothing(load, name, text, comment, encoding):
    assert load(text.format(comment).encode(encoding), name).pip == ("a", "b")


def test_tensorflows_old_name_for_its_gpu_build_asks_for_that(load):
    required = wanted(load("tensorflow_gpu==2.10.0", "requirements.txt"))
    assert (str(required.frameworks["tensorflow"].version), required.pip) == ("==2.10.0", ())
