"""From a folder to its spec: files, instructions, imports and builds."""

import os
from datetime import date

import pytest

from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.models.spec import FolderBuild, ReadOptions
from conda_gpuenv.project.loading import load_spec
from conda_gpuenv.project.repository import check_out_submodules
from conda_gpuenv.project.source_code import Need, imports_in
from conda_gpuenv.project.tree import Tree
from conda_gpuenv.spec.copying import copy_text

PACKAGE = '[build-system]\nrequires = []\n[project]\nname = "lab"\ndependencies = ["idna", "six<2"]\n'
OPERATOR = "from setuptools import setup\nsetup(name='Op', ext_modules=[CUDAExtension('_op', ['a.cu'])])"


def readme(*commands, heading="Install"):
    return "\n".join(["# Lab", f"## {heading}", "```", *commands, "```", ""])


@pytest.fixture
def read(project):
    return lambda files, **options: load_spec(project.write(files), ReadOptions(**options))


@pytest.fixture
def adapt(read):
    return lambda files, **options: read(files, adapt=True, **options)


def said(spec):
    return "\n".join(finding.message for finding in spec.findings)


@pytest.mark.parametrize(
    ("files", "pip", "conda"),
    [
        (
            {"requirements.txt": "six", "requirements-dev.txt": "a", "requirements_macos.txt": "b"},
            ["six"],
            [],
        ),
        (
            {"requirements.txt": "six", "pyproject.toml": "[tool.black]", "docs/requirements.txt": "a"},
            ["six"],
            [],
        ),
        ({"requirements.txt": "six", "pyproject.toml": "[dependency-groups]\ndev = ['a']"}, ["six"], []),
        ({"requirements.txt": "six", "pyproject.toml": PACKAGE}, ["six", "idna", "six<2"], []),
        ({"requirements.txt": "six==3", "pyproject.toml": PACKAGE}, ["six==3", "idna"], []),
        (
            {"environment.yml": "dependencies: [pytorch=2]", "requirements.txt": "torch\nsix"},
            ["six"],
            ["pytorch=2"],
        ),
        ({"env/linux.yml": "dependencies: [a]", "env/macos.yml": "dependencies: [b]"}, [], ["a"]),
        (
            {"requirements/base.txt": "a", "requirements/gpu.txt": "b", "requirements/cpu.txt": "c"},
            ["b", "a"],
            [],
        ),
        ({"code/requirements.txt": "six", "examples/requirements.txt": "a"}, ["six"], []),
        ({"setup.cfg": "[metadata]\nname = lab\n[options]\ninstall_requires = six"}, ["-e ."], []),
        ({"spec.toml": 'dependencies.pip = ["a"]', "requirements.txt": "six"}, ["a"], []),
        (
            {
                "a/requirements.txt": "a",
                "b/requirements.txt": "b",
                "README.md": readme("cd b", "pip install -r requirements.txt"),
            },
            ["b"],
            [],
        ),
        (
            {
                "requirements_1.txt": "a",
                "requirements_2.txt": "b",
                "README.md": readme("pip install -r requirements_2.txt"),
            },
            ["b"],
            [],
        ),
    ],
)
def test_the_files_are_chosen_and_merged(read, files, pip, conda):
    spec = read(files)
    assert (list(spec.pip), list(spec.conda), spec.name, spec.inferred) == (pip, conda, "lab", ())
    assert spec.findings[0].message.startswith("Read ")
    again = load_spec(spec.file, spec.options)  # as an environment and a lock remember it
    assert (again.pip, again.conda, again.builds) == (spec.pip, spec.conda, spec.builds)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a/requirements.txt": "a", "b/requirements.txt": "b"}, "several projects: a, b"),
        ({"README.md": ""}, "no list of packages"),
    ],
)
def test_only_several_projects_or_none_are_refused(read, files, message):
    with pytest.raises(Refusal, match=message):
        read(files)


def test_a_lock_and_a_python_version_say_what_the_author_ran(read):
    packages = {
        "idna": "3.4",
        "six": "9",
        "tqdm": "4.1",
        "nvidia-cublas-cu12": "12.1",
        "torch": "2.4.0+cu121",
    }
    lock = "".join(
        f'[[package]]\nname = "{n}"\nversion = "{v}"\nsource.registry = "x"\n' for n, v in packages.items()
    )
    spec = read(
        {"pyproject.toml": PACKAGE, "uv.lock": lock, ".python-version": "3.11.4\n"}, with_packages=("tqdm>5",)
    )
    # The lock's six is out of date, and the flag overrules its tqdm.
    assert (spec.constraints, spec.python) == (("idna==3.4", "torch==2.4.0"), "==3.11.*")


def test_poetrys_lock_holds_a_git_requirement_to_its_commit(read):
    source = 'source = { type = "git", resolved_reference = "abc1234" }'
    files = {"pyproject.toml": '[tool.poetry.dependencies]\nops = { git = "https://git.test/ops" }'}
    spec = read(files | {"poetry.lock": f'[[package]]\nname = "ops"\nversion = "1"\n{source}'})
    assert spec.pip == ("ops @ git+https://git.test/ops@abc1234",)


def test_a_git_requirement_is_that_of_the_projects_day(project, upstream):
    old = upstream.commit({"a.py": "1"}, "2023-03-01")
    upstream.git("tag", "v1")
    upstream.commit({"a.py": "2"}, "2025-01-01")
    url = f"git+{upstream.folder.as_uri()}"
    project.commit({"requirements.txt": f"{url}\nb @ {url}@main#subdirectory=b\nc @ {url}@v1"}, "2023-04-17")
    project.commit({"README.md": "A later word."}, "2026-01-01")
    spec = load_spec(project.folder, ReadOptions(adapt=True))
    assert spec.day == date(2023, 4, 17)
    assert spec.pip == (f"{url}@{old}", f"b @ {url}@{old}#subdirectory=b", f"c @ {url}@v1")
    assert load_spec(project.folder).pip[0] == url


def test_a_submodule_is_checked_out_at_its_commit_and_built(project, upstream):
    upstream.commit({"setup.py": OPERATOR})
    project.commit({"train.py": "import _op"})
    project.git("submodule", "add", "-q", upstream.folder, "ops")
    project.commit({})
    upstream.commit({"setup.py": "moved on"})
    clone = project.folder.with_name("clone")
    project.git("clone", "-q", ".", clone)
    assert "submodule ops is not checked out" in said(load_spec(clone, ReadOptions(adapt=True)))
    assert [finding.message for finding in check_out_submodules(clone)] == ["Checked out the submodule ops."]
    assert load_spec(clone, ReadOptions(adapt=True)).builds == (FolderBuild("./ops", "op", "wheel", True),)


INSTRUCTIONS = """\
# Lab
## {install}
```bash
$ conda create -n lab python=3.10 -y && conda activate lab
pip install torch==2.1.0 torchvision==0.16.0 \\
    --index-url https://download.pytorch.org/whl/cu118
pip install -r requirements.txt "einops>=0.6" six==0.1 -i https://mirror.test/simple  # 成功\\
mim install mmengine
sudo apt-get install -y ffmpeg espeak
pip install git+https://stranger.test/ops.git
# {optional}
pip install xformers
```
### macOS
```bash
pip install mlx
```
"""


@pytest.mark.parametrize(
    ("install", "optional", "encoding"), [("Install", "Optional", "utf-8"), ("安装", "可选", "utf-16")]
)
def test_the_instructions_fill_in_what_the_files_leave_open(adapt, install, optional, encoding):
    text = INSTRUCTIONS.format(install=install, optional=optional).replace("\n", "\r\n").encode(encoding)
    spec = adapt({"README.md": text, "requirements.txt": "six>=1"})
    assert spec.pip == ("six>=1", "torchvision==0.16.0", "einops>=0.6", "mmengine")
    assert (spec.python, spec.cuda.version, spec.conda) == ("==3.10.*", "==11.8.*", ("ffmpeg",))
    assert (list(spec.frameworks), spec.constraints) == (["torch"], ("torch==2.1.0",))
    assert {each.name: each.source for each in spec.inferred}["mmengine"] == "README.md:8"
    assert (spec.sources.index_url, spec.sources.extra_index_urls) == (None, ())
    assert all(shown in said(spec) for shown in ("stranger.test", "mirror.test", "espeak"))


def test_a_dockerfile_counts_in_full_only_where_nothing_else_does(adapt):
    files = {
        "Dockerfile": "FROM python:3.9-slim\nRUN pip install tqdm==4.1 \\\n  # a note\n  rich",
        "run.py": "import rich",
    }
    spec = adapt(files)
    assert (spec.pip, spec.python) == (("tqdm==4.1", "rich"), "==3.9.*")
    assert adapt({"README.md": readme("pip install six")}).pip == ("six", "rich")


def test_a_list_of_requirements_in_prose(adapt):
    text = "# Lab\n## Requirements\n* Python 3.9 or higher\n* pytorch>=2.0\n* Deep_Ops==0.1\n"
    text += "* accelerate\n* Linux\n"
    spec = adapt({"README.md": text, "main.py": "import torch, deep_ops"})
    assert (spec.python, spec.constraints, spec.pip) == (
        ">=3.9",
        ("torch>=2.0",),
        ("accelerate", "deep-ops==0.1"),
    )


@pytest.mark.parametrize(
    ("source", "found"),
    [
        (
            "import a.b as c, d; from e import (f,  # x\n g as h)",
            {"a.b": "ALWAYS", "d": "ALWAYS", "e": "ALWAYS"},
        ),
        ('"""\nimport a\n"""\nimport b\n# import c\nprint "old"', {"b": "ALWAYS"}),
        ("try:\n    import a\nexcept ImportError:\n    import b", {"a": "GUARDED", "b": "GUARDED"}),
        ("try:\n    import a\nexcept ImportError:\n    raise SystemExit('get a')", {"a": "ALWAYS"}),
        ("if TYPE_CHECKING:\n    import a\nif x:\n    import b", {"a": "GUARDED", "b": "SOMETIMES"}),
        ("def f(\n  x,\n):\n\n  import a\n  if x:\n    import b", {"a": "WHEN_CALLED", "b": "SOMETIMES"}),
    ],
)
def test_how_surely_an_import_runs(source, found):
    assert {each.module: each.need for each in imports_in(source)} == {k: Need[v] for k, v in found.items()}


def test_only_what_the_entry_points_reach_is_supplied(adapt):
    spec = adapt(
        {
            "README.md": readme("CUDA_VISIBLE_DEVICES=0 torchrun --nproc 2 tools/train.py", heading="Train"),
            "requirements.txt": "opencv-python-headless",
            "tools/train.py": "import os, cv2, labprivate, datasets\nfrom lab import model",
            "datasets.py": "from PIL import Image",
            "lab/__init__.py": "",
            "lab/model.py": "from . import layers\ntry:\n  import wandb\nexcept: pass\n"
            "def plot():\n  import seaborn",
            "lab/layers.py": "import yaml, imp, numpy as np\nKIND = np.float",
            "lab/unused.py": "import pandas",
            "convert.py": "import tensorflow",
        }
    )
    assert set(spec.pip) == {"opencv-python-headless", "pillow", "pyyaml", "numpy"}
    assert (spec.frameworks, spec.python, spec.constraints) == ({}, "<3.12", ("numpy<1.24",))
    assert {each.name: each.source for each in spec.inferred}["pyyaml"] == "lab/layers.py:1"
    assert "from lab import model" in [each.statement for each in spec.survey.imports]
    assert spec.survey.command.endswith("torchrun --nproc 2 tools/train.py")


def test_an_import_brings_the_extra_that_holds_it(adapt):
    extras = '[project.optional-dependencies]\ntrain = ["wandb>1", "rich"]\n'
    extras += 'dev = ["black", "tqdm<9"]\nweb = ["flask"]'
    spec = adapt({"pyproject.toml": PACKAGE + extras, "train.py": "import wandb, tqdm"})
    assert set(spec.pip) == {"idna", "six<2", "wandb>1", "rich", "tqdm<9"}


def test_the_framework_of_the_models_gets_the_gpu(adapt):
    files = {
        "train.py": "import jax, model, loader",
        "model.py": "import jax",
        "loader.py": "import tensorflow",
    }
    spec = adapt(files | {"to_torch.py": "import torch", "requirements.txt": "jax==0.4.20"})
    assert (list(spec.frameworks), spec.pip) == (["jax"], ("jax==0.4.20", "tensorflow-cpu"))


@pytest.mark.parametrize(
    ("files", "build"),
    [
        ({"ops/setup.py": OPERATOR, "main.py": "import _op"}, ("./ops", "op", "wheel")),
        (
            {
                "ops/setup.py": OPERATOR,
                "ops/make.sh": "python setup.py install",
                "README.md": readme("cd ops && sh make.sh"),
            },
            ("./ops", "op", "wheel"),
        ),
        (
            {
                "align/setup.py": "import setuptools\nsetup(ext_modules=cythonize('core.pyx'))",
                "align/__init__.py": "from .core import f",
                "main.py": "import align",
            },
            ("./align", "align", "in-place"),
        ),
        ({"setup.py": OPERATOR, "requirements.txt": "-e ."}, (".", "op", "editable")),
        ({"ops/setup.py": OPERATOR, "main.py": "import os"}, None),
    ],
)
def test_the_projects_own_builds(adapt, project, files, build):
    spec = adapt(files)
    assert (spec.builds, spec.pip) == ((FolderBuild(*build, optional=True),) if build else (), ())
    copy = load_spec(project.write({"copy/spec.toml": copy_text(spec)}) / "copy")
    assert [os.path.normpath(spec.folder / each.path) for each in spec.builds] == [
        each.path for each in copy.builds
    ]


def test_code_that_compiles_when_imported_gets_a_toolchain(adapt):
    spec = adapt({"main.py": "from torch.utils.cpp_extension import load"})
    assert (spec.cuda.components, set(spec.pip)) == (("nvcc",), {"ninja", "setuptools"})


def test_a_data_set_is_not_walked(project):
    images = {f"data/flat/{n}.txt": "" for n in range(400)} | {
        f"data/classes/{n}/a.txt": "" for n in range(200)
    }
    tree = Tree(
        project.write(
            images | {"main.py": "", "src/a/b/c/deep.py": "", "venv/pyvenv.cfg": "", "venv/a.py": ""}
        )
    )
    assert [file for file in tree.files if file.endswith(".py")] == ["main.py", "src/a/b/c/deep.py"]
    assert len(tree.files) < 70


def test_a_folder_that_a_script_puts_on_sys_path_hides_a_package_of_the_same_name(adapt):
    script = "import sys\nsys.path.append(os.path.join(ROOT, 'core'))\nimport datasets"
    spec = adapt(
        {"README.md": readme("python train.py"), "train.py": script, "core/datasets.py": "import yaml"}
    )
    assert spec.pip == ("pyyaml",)
    assert "core" in spec.survey.imports[-1].folders


def test_another_projects_clone_is_a_requirement_if_its_host_is_the_projects_own(adapt, project):
    own = ("git clone https://git.test/me/other-name", "cd other-name", "pip install -r needs.txt")
    foreign = ("git clone -b v2 https://git.test/you/ops.git", "cd ops", "pip install -v -e .")
    project.commit({"README.md": readme(*own, *foreign), "needs.txt": "six"})
    assert "git+https://git.test/you/ops@v2 (README.md:9)" in said(adapt({}))
    project.git("remote", "add", "origin", "git@git.test:me/other-name")
    assert load_spec(project.folder, ReadOptions(adapt=True), offline=True).pip == (
        "six",
        "git+https://git.test/you/ops@v2",
    )


def test_a_vendors_index_in_a_file_gives_the_cuda_and_is_left_to_the_plan(adapt):
    lines = "--extra-index-url https://download.pytorch.org/whl/cu118\n-f https://team.test/wheels\ntorch"
    spec = adapt({"requirements.txt": lines})
    assert (spec.cuda.version, spec.sources.extra_index_urls) == ("==11.8.*", ())
    assert (spec.sources.find_links, spec.sources.vendor_indexes) == (("https://team.test/wheels",), None)


def test_what_the_author_ran_overrules_a_list(read):
    files = {
        "environment.yml": "dependencies: [python=3.9, pip: ['idna[all]==3.6']]",
        ".python-version": "3.11",
    }
    spec = read(files | {"uv.lock": '[[package]]\nname = "idna"\nversion = "3.4"'})
    assert (spec.python, spec.pip, spec.constraints) == ("==3.11.*", ("idna[all]",), ("idna==3.4",))


def test_a_variable_that_would_wreck_the_shell_is_refused_or_adapted(read, adapt):
    files = {"environment.yml": "dependencies: [six]\nvariables: {PATH: /a, B: b}"}
    with pytest.raises(Refusal, match="PATH"):
        read(files)
    assert adapt(files).variables == {"B": "b"}


@pytest.mark.parametrize(
    "line",
    [
        "pip install dlib (for face detection)",
        "pip install dlib and then run it",
        "pip install dlib 然后 run",
        "pip install dlib, see below",
    ],
)
def test_the_words_of_a_remark_are_no_packages(adapt, line):
    assert set(adapt({"README.md": readme("pip install six", line)}).pip) <= {"six", "dlib"}


def test_of_the_lines_for_several_cudas_the_latest_is_taken(adapt):
    old, new = (
        "pip install torch==1.10.1+cu111 torchvision==0.11.2",
        "pip install torch==2.3.0+cu121 torchvision==0.18.0",
    )
    spec = adapt({"README.md": readme(old, new)})
    assert (spec.constraints, spec.pip, spec.cuda) == (("torch==2.3.0",), ("torchvision==0.18.0",), None)


def test_a_command_that_is_an_item_of_a_list(adapt):
    text = "# Lab\n## Envs\n- Packages\n  - `pip install six`\n  1. `pip install -e fast_ops`."
    spec = adapt({"README.md": text, "fast-ops/setup.py": OPERATOR})
    assert (spec.pip, [build.path for build in spec.builds]) == (("six",), ["./fast-ops"])
