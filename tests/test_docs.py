"""The docs say what the product does."""

import os
import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from ruamel.yaml import YAML

from conda_gpuenv import __version__
from conda_gpuenv.cli import COMMANDS, parse
from conda_gpuenv.export.image_build import CONDA_NAMES
from conda_gpuenv.lockfile import read_lock
from conda_gpuenv.models.findings import Code
from conda_gpuenv.prefix.environment import Environment
from conda_gpuenv.prefix.record import read_record
from conda_gpuenv.project.loading import load_spec
from conda_gpuenv.storage import tomllib
from support.packages import LINUX_WHEEL

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("README*.md")), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def pages_with(language):
    return pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, language)], ids=lambda p: p.name)


@pytest.mark.registry
@pages_with("console")
def test_console_commands_run(sandbox, page):
    shutil.copytree(ROOT / "examples", sandbox.folder / "examples")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    sandbox.env = os.environ | {"PATH": path, "CONDA_ENVS_PATH": str(sandbox.folder / "envs")}
    for line in re.findall(r"^\$ (.*)", "".join(blocks(page, "console")), re.M):
        done = sandbox.run("sh", "-c", line)
        assert done.returncode == line.endswith("# exit status 1"), f"{line}\n{done.stdout}{done.stderr}"
        assert "Traceback" not in done.stderr


@pages_with("sh")
def test_other_commands_have_real_flags(page):
    for line in re.findall(r"conda gpuenv (.*)", "".join(blocks(page, "sh"))):
        arguments = shlex.split(line, comments=True)
        assert parse(arguments, "conda gpuenv").command == arguments[0]
    for script in re.findall(r"python3? (\S+/\S+\.py)", "".join(blocks(page, "sh"))):
        assert (ROOT / script).is_file()


class Reader:
    """Follows a page on stand-ins. Of its `sh` lines, those that need no other tool are run."""

    def __init__(self, workspace, configure):
        self.workspace, self.configure = workspace, configure

    def follow(self, name, *, start="", stop=None):
        """Run the page's commands, or those between two texts. A spec that starts with `# FILE` is saved."""
        text = (ROOT / name).read_text(encoding="utf-8")
        text = text[text.index(start) : stop and text.index(stop)]
        for language, block in re.findall(r"^```(sh|toml)\n(.*?)^```", text, re.M | re.S):
            if language == "sh":
                for command in re.split(r"\n| && ", block):
                    self._run(command)
            elif named := re.match(r"# (\S+\.toml)\n", block):
                Path(named[1]).write_text(block)

    def _run(self, command):
        command = command.removeprefix("./dev ")
        match command.split()[:3]:
            case ["conda", "gpuenv", _]:
                status, printed = self.workspace.text(*shlex.split(command, comments=True)[2:])
                assert status == command.endswith("# exit status 1"), f"{command}\n{printed.out}{printed.err}"
            case ["conda", "activate", name]:
                self.configure(CONDA_PREFIX=str(self.environment(name).prefix))
            case ["cd", folder]:
                os.chdir(folder)

    def environment(self, name):
        return Environment.existing(self.workspace.sandbox.folder / "envs" / name)

    def get_a_card(self):
        self.configure(CONDA_OVERRIDE_CUDA="13.0", CONDA_OVERRIDE_CUDA_ARCH="8.6")


@pytest.fixture
def reader(workspace, configure, monkeypatch):
    """The folder `project` is the cloned repository. Its torch has no kernels for the card."""
    monkeypatch.setattr("builtins.input", lambda question: "y")
    workspace.cuda_11().paddle()
    workspace.torch("1.9.0", "11.8", cubins=("60", "70"), day="2021-06-15")
    workspace.torch("2.7.1", "12.6", day="2025-06-04")
    cpu_torch = {"torch/__init__.py": "", "torch/version.py": "cuda = None\n"}
    workspace.index.add("torch", "2.7.1+cpu", cpu_torch, tag=LINUX_WHEEL)
    for name in ("tqdm", "pandas", "pytest", "ipykernel", "torchvision", "rich"):
        workspace.wheel(name, "1.0", day="2021-01-01")
    project = workspace.sandbox.write("project/requirements.txt", "torch==1.9.0\ntqdm\n").parent
    git = "git init -q && git add . && git -c user.name=a -c user.email=a@example.org commit -qm Start"
    subprocess.run(git, shell=True, cwd=project, check=True)
    configure(CONDA_OVERRIDE_CUDA="")
    return Reader(workspace, configure)


def versions(environment):
    return {name: package.version for name, package in environment.distributions.items()}


@pytest.mark.parametrize(
    ("name", "made", "holds"), [("README.md", "work", "torch"), ("README.zh-CN.md", "ocr", "paddleocr")]
)
def test_the_readme(reader, name, made, holds):
    shutil.copytree(ROOT / "examples", "examples")
    reader.workspace.wheel("paddleocr", "2.10.0")
    reader.get_a_card()
    reader.follow(name)
    assert "paddlepaddle-gpu" in versions(reader.environment("paddle"))
    assert versions(reader.environment("project"))["torch"] == "2.7.1"
    assert {holds, "pandas", "ipykernel"} <= versions(reader.environment(made)).keys()
    assert len(list(Path().glob("*.lock"))) == 1


def test_the_chinese_readme_needs_no_posix_shell():
    """cmd has no `#` comments, Windows PowerShell no `&&`, and neither continues a line with a backslash."""
    _on_linux, *anywhere = blocks(ROOT / "README.zh-CN.md", "sh")
    assert anywhere
    assert not re.findall(r"[#&\\$'%]", "".join(anywhere))


def test_the_tutorial(reader):
    reader.get_a_card()
    reader.follow("docs/tutorial.md")
    first, second = (versions(reader.environment(name)) for name in ("first", "second"))
    assert first == second
    assert first.keys() & {"torch", "pandas", "tqdm"} == {"torch", "pandas"}


def test_a_cloned_repository(reader):
    reader.get_a_card()
    reader.follow("docs/repository.md")
    assert versions(reader.environment("project"))["torch"] == "2.7.1"
    assert load_spec("spec.toml").pip == ("tqdm", "pandas")
    assert Path("requirements.txt").read_text() == "torch==1.9.0\ntqdm\n"


def test_a_cluster_without_a_card_or_a_network(reader, configure):
    sandbox = reader.workspace.sandbox
    reader.follow("docs/cluster.md", stop="Copy `spec.lock`")
    assert "pandas" in versions(reader.environment("train"))
    shutil.rmtree(sandbox.channel.folder)
    shutil.rmtree(sandbox.index.folder)
    configure(**{name: str(sandbox.folder / name) for name in ("CONDA_PKGS_DIRS", "CONDA_GPUENV_CACHE_DIR")})
    reader.follow("docs/cluster.md", start="Copy `spec.lock`")
    assert list(map(str, read_record(Path("env")).target.capabilities)) == ["8.0", "9.0"]


def test_jupyter(reader):
    reader.get_a_card()
    for where in (("-n", "ocr"), ("-p", "env")):
        reader.workspace.ok("create", "--recipe", "paddle", *where)
    reader.workspace.ok("add", "ipykernel", "-p", "env", "-y")
    reader.follow("docs/environments.md", start="## Jupyter")
    kernels = reader.workspace.sandbox.home / ".local/share/jupyter/kernels"
    assert [folder.name for folder in kernels.iterdir()] == ["gpuenv-ocr"]


def test_containers(reader):
    reader.follow("docs/containers.md")
    (torch,) = (p for p in read_lock(Path("spec.lock")).targets["server"].pip if p.name == "torch")
    images = re.findall(r"^\| \w+ \| `(\S+:\S+)` \|", (ROOT / "docs/containers.md").read_text(), re.M)
    assert len(images) == 2
    for recipe in ("Dockerfile", "train.def"):
        assert all(text in Path(recipe).read_text() for text in (torch.sha256, *images))


def test_ci(reader):
    reader.follow("docs/teams.md", stop="To learn of new releases")
    assert versions(Environment(Path("env")))["torch"] == "2.7.1+cpu"
    before = Path("spec.lock").read_bytes()
    reader.follow("docs/teams.md", start="To learn of new releases")
    assert Path("spec.lock").read_bytes() == before


@pages_with("toml")
def test_specs_load(sandbox, page):
    for block in blocks(page, "toml"):
        if "git+" not in block:
            assert load_spec(sandbox.write("spec.toml", block)).findings == ()


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@pytest.mark.parametrize(("page", "names"), [("findings", [c.value for c in Code]), ("commands", COMMANDS)])
def test_every_code_and_command_has_a_row(page, names):
    rows = re.findall(r"^\| `([\w-]+)` \|", (ROOT / f"docs/{page}.md").read_text(), re.M)
    assert set(names) <= set(rows)


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert set(listed) == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_architecture_names_real_layers_and_functions():
    text = (ROOT / "docs/architecture.md").read_text()
    contract = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]
    table = text[text.index("## Layers") : text.index("## One `create`")]
    rows = [" | ".join(re.findall(r"\w+", cell)) for cell in re.findall(r"^\| (`.*?) \|", table, re.M)]
    assert rows == contract["layers"]
    layers = "|".join(rows).replace(" ", "")
    for name in re.findall(rf"`((?:{layers})\.[\w.]+)`", text):
        pkgutil.resolve_name(f"conda_gpuenv.{name}")


def conda_name(requirement):
    return CONDA_NAMES.get(requirement.name, requirement.name)


@pytest.mark.parametrize("page", sorted(ROOT.glob("README*.md")), ids=lambda page: page.name)
def test_the_install_command_names_every_dependency(page):
    command = re.search(r"-c conda-forge (.*)", page.read_text(encoding="utf-8"))[1]
    named, needed = shlex.split(command), requires("conda-gpuenv")
    assert {canonicalize_name(Requirement(text).name) for text in named} == {
        canonicalize_name(conda_name(Requirement(text))) for text in needed
    }


def test_the_conda_recipe_follows_the_wheel():
    recipe = YAML().load(ROOT / "conda.recipe/recipe.yaml")
    wheel = {
        f"{conda_name(r)} {r.specifier}".replace("ruamel-", "ruamel.")
        for r in map(Requirement, requires("conda-gpuenv"))
    }
    assert recipe["package"]["version"] == __version__
    assert wheel <= set(recipe["requirements"]["run"])
