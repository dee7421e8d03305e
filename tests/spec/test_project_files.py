"""requirements.txt, pyproject.toml, folders and the flags that change how they are read."""

from datetime import date

import pytest

from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.models.spec import ReadOptions
from conda_gpuenv.project.loading import load_spec
from conda_gpuenv.project.unlisted import needed_frameworks
from conda_gpuenv.storage import tomllib

PYPROJECT = """\
[build-system]
requires = ["setuptools"]
[project]
name = "My.App"
requires-python = ">=3.9, <3.13"
dependencies = ["torch==2.1.2", "tqdm"]
[project.optional-dependencies]
train = ["wandb"]
Big_Data = ["arrow; os_name == 'posix'"]
all = ["my-app[train,all]", "my-app[big-data]; python_version > '3.9'"]
[dependency-groups]
test = ["pytest"]
dev = [{ include-group = "test" }, "ruff"]
"""
UV_INDEXES = """
[[tool.uv.index]]
name = "gpu"
url = "https://mirror.test/whl/cu126"
explicit = true
[[tool.uv.index]]
name = "cpu"
url = "https://mirror.test/whl/cpu"
explicit = true
"""


@pytest.fixture
def read(write):
    return lambda name, content, **options: load_spec(write(name, content), ReadOptions(**options))


def refused(call, *arguments, **options):
    with pytest.raises(Refusal) as caught:
        call(*arguments, **options)
    return " ".join(f"{finding.message} {finding.hint}" for finding in caught.value.findings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_requirements_file_keeps_its_lines_as_written(read, write, encoding):
    write("My Model/limits.txt", "numpy<2")
    lines = ["--pre", "-i https://index.test/simple", "-c limits.txt", "Torch==2.0.0+cu117  # old", "-e ."]
    spec = read("My Model/requirements.txt", "\r\n".join(lines).encode(encoding))
    assert (spec.pip, spec.constraints, spec.frameworks) == (("Torch==2.0.0+cu117", "-e ."), ("numpy<2",), {})
    assert (spec.sources.index_url, spec.sources.prereleases) == ("https://index.test/simple", True)
    assert (spec.name, spec.kind, spec.findings) == ("My-Model", "requirements", ())


def test_a_file_in_a_requirements_folder_belongs_to_the_project_above(read):
    spec = read("app/requirements/dev.txt", "-e .[dev]\n./lib\nsix")
    assert (spec.name, spec.pip) == ("app", ("-e ../[dev]", "../lib", "six"))


def test_condas_build_folders_in_a_freeze_become_names(read):
    spec = read("requirements.txt", "six @ file:///tmp/build/six_1644875935023/work\na @ file:///mine/a")
    assert spec.pip == ("six", "a @ file:///mine/a")
    assert "six" in spec.findings[0].message


def test_an_export_keeps_its_build_strings(read):
    spec = read("app/env.yml", "name: base\ndependencies: [zlib=1.2.13=h5eee18b_0]\nprefix: /opt/conda")
    assert (spec.name, spec.conda) == ("app", ("zlib=1.2.13=h5eee18b_0",))


def test_a_pyproject_with_extras_and_groups(read):
    plain = read("pyproject.toml", PYPROJECT)
    assert (plain.pip, plain.python, plain.project) == (("torch==2.1.2", "tqdm"), ">=3.9,<3.13", "my-app")
    full = read("pyproject.toml", PYPROJECT, extras=("all",), groups=("dev",), install_project=False)
    arrow = 'arrow; python_version > "3.9" and os_name == "posix"'
    assert (full.pip[2:], full.project) == (("wandb", arrow, "pytest", "ruff"), None)


def test_tool_gpuenv_adds_to_the_project(read):
    spec = read(
        "pyproject.toml", PYPROJECT + '[tool.gpuenv]\npython = "3.10"\ndependencies.conda = ["ffmpeg"]'
    )
    assert (spec.python, spec.conda, len(spec.pip)) == (">=3.9,<3.13,==3.10.*", ("ffmpeg",), 2)


def test_dependencies_that_are_not_in_the_pyproject(read, write):
    dynamic = '[project]\nname = "a"\ndynamic = ["dependencies"]\n'
    assert read("pyproject.toml", dynamic, extras=("gpu",)).pip == ("-e .[gpu]",)
    assert "only a build" in refused(read, "pyproject.toml", dynamic, install_project=False)
    write("base.txt", "six")
    spec = read("pyproject.toml", dynamic + '[tool.setuptools.dynamic]\ndependencies = { file = "base.txt" }')
    assert (spec.pip, spec.project) == (("six",), None)
    assert "not a package" in spec.findings[0].message


def test_uvs_source_for_torch_names_the_vendors_index_and_the_cuda(read):
    sources = """[tool.uv.sources]
torch = [{ index = "cpu", marker = "sys_platform == 'darwin'" }, { index = "gpu", extra = "train" }]"""
    spec = read("pyproject.toml", PYPROJECT + sources + UV_INDEXES, extras=("train",))
    assert (spec.frameworks["torch"].source, spec.cuda.version) == ("vendor", "==12.6.*")
    assert (spec.sources.vendor_mirrors, spec.sources.extra_index_urls) == (
        {"pytorch": "https://mirror.test/whl"},
        (),
    )
    assert read("pyproject.toml", PYPROJECT + sources + UV_INDEXES).frameworks == {}


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ('git = "https://git.test/a", tag = "v1"', "tqdm @ git+https://git.test/a@v1"),
        ('path = "libs/a", editable = true', "-e ./libs/a"),
        ("workspace = true", "-e ./libs/a"),
    ],
)
def test_uvs_other_sources(read, write, source, line):
    write("libs/a/pyproject.toml", 'project.name = "tqdm"')
    uv = f'[tool.uv]\nworkspace.members = ["libs/*"]\nsources.tqdm = {{ {source} }}'
    assert read("pyproject.toml", PYPROJECT + uv).pip[1] == line


@pytest.mark.parametrize(
    ("name", "text", "options", "said"),
    [
        ("requirements.txt", "six\nnumpy=1.2", {}, "line 2: 'numpy=1.2' is not a pip requirement"),
        ("requirements.txt", "# nothing", {}, "lists no packages"),
        ("requirements.txt", "six\n--hash=sha256:00", {}, "belongs to no named package"),
        ("requirements.txt", "six", {"extras": ("a",)}, "only a pyproject.toml has"),
        ("requirements.txt", "six", {"override_channels": True}, "Add -c"),
        ("requirements.txt", "six", {"with_packages": ("a b",)}, "--with: 'a b'"),
        ("Pipfile", "[packages]", {}, "cannot be read"),
        ("pyproject.toml", PYPROJECT, {"extras": ("trian",)}, "Did you mean 'train'?"),
        ("pyproject.toml", PYPROJECT, {"groups": ("docs",)}, "has no group 'docs'"),
        ("pyproject.toml", "project.dependencies = [1]", {}, "project.dependencies: this must be text"),
        ("pyproject.toml", 'project.dependencies = ["a b"]', {}, "project.dependencies[0]: 'a b'"),
        ("pyproject.toml", "tool.gpuenv.pyton = 3", {}, "tool.gpuenv.pyton: this key is unknown"),
        ("pyproject.toml", PYPROJECT + '[tool.uv.sources]\ntorch.index = "x"', {}, "no index named 'x'"),
        ("pyproject.toml", "", {}, "no [project] table"),
        ("pyproject.toml", 'project.name = "my app"', {}, "project.name: 'my app' is not"),
        ("spec.toml", 'as-of = "June"', {}, "as-of: 'June' is not a date"),
    ],
)
def test_a_fault_names_its_place(read, name, text, options, said):
    assert said in refused(read, name, text, **options)


def test_channel_flags(read):
    text = "channels: [pytorch, b]\ndependencies: \n- pytorch::torchvision=0.15\n- b::six"
    added = read("environment.yml", text, channels=("b",))
    assert (added.sources.channels, added.sources.adds_channels) == (("b", "pytorch"), True)
    only = read("environment.yml", text, channels=("b",), override_channels=True)
    assert (only.sources.channels, only.sources.adds_channels) == (("b",), False)
    assert only.conda == ("torchvision=0.15", "b::six")
    assert "pytorch::torchvision" in only.findings[0].message
    assert read("requirements.txt", "six", channels=("b",)).sources.adds_channels


def test_options_are_kept_without_secrets(read, tmp_path):
    spec = read(
        "a.txt", "six", channels=("https://me:hunter2@site.test/a", "./local"), as_of=date(2023, 1, 2)
    )
    assert "hunter2" not in repr(spec)
    assert spec.options.channels[1] == str(tmp_path / "local")
    assert ReadOptions.from_json(spec.options.to_json()) == spec.options


def test_the_as_of_flag_overrides_the_key(read):
    assert read("spec.toml", "as-of = 2023-06-30").as_of == date(2023, 6, 30)
    assert read("spec.toml", "as-of = 2023-06-30", as_of=date(2020, 1, 1)).as_of == date(2020, 1, 1)


@pytest.mark.parametrize(
    ("listed", "added"), [("onnxruntime", "onnxruntime-gpu"), ("tensorflow[and-cuda]", "tensorflow-cpu")]
)
def test_with_switches_between_a_cpu_and_a_gpu_build(read, listed, added):
    assert read("a.txt", f"{listed}>=1.2", with_packages=(added,)).pip == (added, f"{added}>=1.2")


def test_only_the_projects_own_plain_imports_count(read, write):
    write("app/model.py", "import os\nfrom paddle.nn import Layer\ntry:\n    import cupy\nexcept: pass")
    write("tests/test_a.py", "import jax")
    write("venv/pyvenv.cfg", "")
    write("venv/a.py", "import torch")
    assert needed_frameworks(read("requirements.txt", "six")) == {"paddle": "app/model.py imports paddle"}


def test_init_shares_the_readers_and_keeps_a_cpu_build_beside_a_framework(gpuenv, write):
    write("app/pyproject.toml", PYPROJECT)
    answer = gpuenv("init", "--from", "app", "--group", "test", "--with", "tensorflow-cpu==2.16.1", "-c", "a")
    tables = tomllib.loads(answer["spec"])
    assert (tables["frameworks"], tables["sources"]) == ({"torch": "2.1.2"}, {"channels": ["a"]})
    assert set(tables["dependencies"]["pip"]) == {"tqdm", "pytest", "-e ./app", "tensorflow-cpu==2.16.1"}
