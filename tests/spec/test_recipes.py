import hashlib
import os
import subprocess
from pathlib import Path

import pytest

from conda_gpuenv.models.spec import FrameworkSpec
from conda_gpuenv.spec.loading import load_recipe
from conda_gpuenv.spec.recipes.lookup import MAX_DEPTH
from conda_gpuenv.storage import config_dir
from support.sandbox import codes

SHIPPED = sorted(path.stem for path in (Path(__file__).parents[2] / "recipes").glob("*.toml"))
TEAM = """\
description = "The team's"
extends = "paddle"
sources.index-url = "https://me:hunter2@index.test/simple"
variables.MODE = "fast"
"""


class Repository:
    def __init__(self, folder):
        self.folder, self.url = folder, f"git+{folder.as_uri()}"
        folder.mkdir()
        self.git("init", "--quiet")

    def git(self, *arguments):
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", "-C", self.folder, *author, *arguments], text=True).strip()

    def commit(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)
        self.git("add", name)
        self.git("commit", "--quiet", "--message", name)
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "team recipes")


@pytest.mark.parametrize("name", SHIPPED)
def test_each_shipped_recipe_names_a_framework(name):
    spec = load_recipe(name)
    assert (spec.name, len(spec.frameworks), spec.recipes[0].location) == (name, 1, "built-in")


@pytest.mark.registry
@pytest.mark.parametrize("name", SHIPPED)
def test_each_shipped_recipe_is_planned(gpuenv, name):
    answer = gpuenv("plan", "--recipe", name, "--gpu", "RTX 3090", "--driver", "580")
    assert answer["success"], answer["findings"]
    [plan], spec = answer["plans"], load_recipe(name)
    packages = {package["name"] for package in plan["packages"]}
    assert plan["cuda"]
    assert set(plan["frameworks"]) == set(spec.frameworks)
    assert {"paddleocr": {"paddleocr"}, "pytorch-extensions": {"cuda-nvcc"}}.get(name, set()) <= packages


@pytest.mark.parametrize("name", ["PyTorch", "torch", "pytorch_gpu"])
def test_a_frameworks_other_names_find_its_recipe(name):
    assert load_recipe(name).name == "pytorch"


def test_merging_rules(load, write):
    write(
        "base.toml",
        """name = "base"
        python = "3.10"
        frameworks = { paddle = "2.6", torch = { version = "2.5", source = "pypi" } }
        cuda = { version = "11.8", components = ["nvcc"] }
        dependencies = { conda = ["numpy<2", "pandas"], pip = ["Foo_Bar==1", "tqdm"] }
        sources = { channels = ["a", "b"], vendor-indexes = { pytorch = "https://mirror.test" } }
        variables = { A = "base", B = "base" }
        targets.lab = { gpus = ["T4"], driver = "535" }""",
    )
    spec = load(
        """extends = "./base.toml"
        frameworks.torch = "*"
        cuda.components = ["nccl"]
        dependencies = { conda = ["numpy>=2", "python=3.12"], pip = ["foo-bar==2"] }
        sources = { channels = ["b"], vendor-indexes = false }
        variables.A = "own"
        targets.lab.gpus = ["A100"]"""
    )
    assert (spec.name, spec.python) == (None, "==3.12.*")
    assert list(spec.frameworks.items()) == [
        ("torch", FrameworkSpec("", "pypi")),
        ("paddle", FrameworkSpec("==2.6.*")),
    ]
    assert (spec.cuda.version, spec.cuda.components) == ("==11.8.*", ("nccl", "nvcc"))
    assert (spec.conda, spec.pip) == (("numpy>=2", "pandas"), ("foo-bar==2", "tqdm"))
    assert (spec.sources.channels, spec.sources.vendor_indexes) == (("b", "a"), False)
    assert spec.variables == {"A": "own", "B": "base"}
    assert (spec.targets["lab"].gpus, spec.targets["lab"].driver) == (("A100",), "535")
    assert [recipe.location for recipe in spec.recipes] == ["./base.toml"]


def test_a_later_recipe_wins_and_a_shared_base_undoes_nothing(load, write):
    write("base.toml", 'variables = { A = "base", B = "base" }')
    write("one.toml", 'extends = "base.toml"\nvariables = { A = "one", B = "one" }')
    write("two.toml", 'extends = "base.toml"\nvariables.B = "two"')
    spec = load('extends = ["one.toml", "two.toml"]')
    assert spec.variables == {"A": "one", "B": "two"}
    assert [recipe.name for recipe in spec.recipes] == ["two", "one", "base"]


def test_a_recipes_paths_start_at_the_recipe(load, write, tmp_path):
    write("shared/base.toml", 'dependencies.pip = ["-e lib"]\nsources.find-links = ["wheels"]')
    spec = load('extends = "../shared/base.toml"', "project/spec.toml")
    assert spec.pip == ("-e ../shared/lib",)
    assert spec.sources.find_links == (str(tmp_path / "shared" / "wheels"),)


def test_the_hash_is_the_same_in_a_windows_checkout(load, write):
    write("base.toml", TEAM.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load('extends = "base.toml"').recipes[0].sha256 == hashlib.sha256(TEAM.encode()).hexdigest()


def test_a_spec_or_a_team_recipe_may_extend_the_recipe_of_its_own_name(load, write, tmp_path):
    assert "paddle" in load('extends = "paddle"', "paddle.toml").frameworks
    write("team/Paddle.toml", TEAM)
    spec = load('extends = "paddle"', recipe_sources=[str(tmp_path / "team")])
    assert (list(spec.frameworks), spec.variables) == (["paddle"], {"MODE": "fast"})
    assert [recipe.name for recipe in spec.recipes] == ["paddle", "paddle (2)"]


def test_cycles_missing_recipes_and_depth_are_clear_errors(refusal, write):
    write("a.toml", 'extends = "b.toml"')
    write("b.toml", 'extends = "a.toml"')
    assert "spec -> a -> b -> a" in refusal('extends = "a.toml"')
    assert "Did you mean 'paddleocr'?" in refusal('extends = "padleocr"')
    assert 'write "./a.toml"' in refusal('extends = "a"')
    assert "there is no recipe at" in refusal('extends = "./none.toml"')
    for number in range(MAX_DEPTH + 2):
        write(f"{number}.toml", f'extends = "{number + 1}.toml"')
    assert f"{MAX_DEPTH} deep" in refusal('extends = "0.toml"')


def test_a_web_recipe_says_what_it_brings_and_works_offline(load, write, serve, tmp_path):
    write("site/team.toml", 'extends = "common/base.toml"')
    write("site/common/base.toml", TEAM)
    server = serve(tmp_path / "site", credentials="me:letmein")
    text = f'extends = "{server.url.replace("//", "//me:letmein@")}/team.toml"'
    spec = load(text)
    assert [recipe.remote for recipe in spec.recipes] == [True, True, False]
    assert spec.recipes[1].brings == (
        'sources.index-url = "https://index.test/simple"',
        'variables.MODE = "fast"',
    )
    assert "letmein" not in repr(spec)

    asked = len(server.requests)
    assert load(text, offline=True) == spec
    assert len(server.requests) == asked

    server.faults["team"], server.faults["base"] = [503], ["cut"]
    stale = load(text)
    assert stale.recipes == spec.recipes
    assert ["cached copy" in finding.message for finding in stale.findings] == [True, True]


def test_a_recipe_that_was_never_fetched_is_unreachable(refusal, serve, tmp_path):
    server = serve(tmp_path)
    assert "source-unreachable" in refusal(f'extends = "{server.url}/a.toml"', offline=True)
    assert refusal('extends = "a"', recipe_sources=[server.url], offline=True).startswith(
        "source-unreachable"
    )
    assert server.requests == []


@pytest.mark.parametrize(
    "text", ['dependencies.pip = ["-e ."]', 'sources.find-links = ["/wheels"]', 'extends = "~/private.toml"']
)
def test_a_remote_recipe_cannot_name_local_paths(refusal, write, serve, tmp_path, text):
    write("site/a.toml", text)
    assert "a remote recipe cannot" in refusal(f'extends = "{serve(tmp_path / "site").url}/a.toml"')


def test_a_remote_recipe_cannot_read_the_environment(load, write, serve, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    write("site/a.toml", 'sources.index-url = "https://index.test/${TOKEN}"')
    spec = load('extends = "a"', recipe_sources=[serve(tmp_path / "site").url])
    assert spec.sources.index_url == "https://index.test/%24{TOKEN}"


def test_git_refs(load, refusal, repository):
    first = repository.commit("recipes/team.toml", 'python = "3.10"')
    repository.git("tag", "--annotate", "--message", "one", "v1")
    repository.git("branch", "release/1")

    def python(ref):
        return load('extends = "team"', recipe_sources=[repository.url + ref]).python

    assert python("") == "==3.10.*"
    repository.commit("recipes/team.toml", 'python = "3.12"')
    assert python("") == "==3.12.*"
    assert {python(f"@{ref}") for ref in ("v1", "release/1", first, first[:8])} == {"==3.10.*"}
    assert load(f'extends = "{repository.url}@v1#recipes/team.toml"').python == "==3.10.*"
    assert "no branch or tag 'v9'" in refusal('extends = "team"', recipe_sources=[f"{repository.url}@v9"])


def test_git_on_a_plain_web_server(load, repository, serve):
    repository.commit("team.toml", TEAM)
    repository.git("update-server-info")
    url = serve(repository.folder).url
    assert load('extends = "team"', recipe_sources=[f"git+{url}/.git"]).variables == {"MODE": "fast"}


def test_add_list_show_and_remove(gpuenv, load, repository, tmp_path):
    repository.commit("team.toml", TEAM)
    repository.commit("pyproject.toml", "[project]")
    repository.git("tag", "v1")
    added = gpuenv("recipe", "add", repository.folder, "--ref", "v1")
    assert ([row["name"] for row in added["recipes"]], added["findings"]) == (["team"], [])
    assert os.listdir(config_dir()) == ["recipe-sources.toml"]
    assert [row["name"] for row in gpuenv("recipe", "list")["recipes"]] == ["team", *SHIPPED]

    shown = gpuenv("recipe", "show", "team")
    origins = {row["key"]: row["from"] for row in shown["values"]}
    assert origins["frameworks.paddle.version"] == "paddle (built-in)"
    assert origins["variables.MODE"] == f"{repository.url}@v1#team.toml"
    assert "hunter2" not in str(shown)

    repository.folder.rename(tmp_path / "moved")
    assert load('extends = "team"', offline=True).variables == {"MODE": "fast"}
    assert gpuenv("recipe", "remove", repository.folder)["success"]
    assert not gpuenv("recipe", "show", "team")["success"]
    assert not gpuenv("recipe", "remove", repository.folder)["success"]


def test_adding_again_moves_the_ref(gpuenv, repository):
    commits = [repository.commit("team.toml", f'python = "3.{minor}"') for minor in (10, 11)]
    for commit in commits:
        gpuenv("recipe", "add", f"{repository.url}@{commit}")
    [row] = [row for row in gpuenv("recipe", "list")["recipes"] if row["name"] == "team"]
    assert row["source"].endswith(commits[1])


@pytest.mark.parametrize("source", ["missing", "empty", "broken", "ftp://site.test/recipes"])
def test_a_useless_source_is_not_added(gpuenv, write, source):
    write("empty/README.md", "")
    write("broken/a.toml", "run = 'make'")
    assert not gpuenv("recipe", "add", source)["success"]
    assert not config_dir().exists()


def test_one_broken_recipe_or_source_does_not_hide_the_others(gpuenv, write, tmp_path):
    write("team/good.toml", "")
    write("team/bad.toml", "[")
    write("gone/other.toml", "")
    assert all(gpuenv("recipe", "add", folder)["success"] for folder in ("team", "gone"))
    (tmp_path / "gone").rename(tmp_path / "elsewhere")
    answer = gpuenv("recipe", "list")
    assert [row["name"] for row in answer["recipes"]] == ["good", *SHIPPED]
    assert [finding["severity"] for finding in answer["findings"]] == ["warning", "warning"]


def test_condarc_names_sources(sandbox):
    folder = sandbox.write("team/lab.toml", TEAM).parent
    (sandbox.home / ".condarc").write_text(f"plugins:\n  gpuenv_recipes: ['{folder}']\n")
    shown = sandbox.conda("gpuenv", "recipe", "show", "lab", check=True).stdout
    assert [line.partition("# ")[2] for line in shown.splitlines() if line.startswith("paddle =")] == [
        "paddle (built-in)"
    ]


def test_a_git_recipe_is_added_extended_locked_and_installed(sandbox, repository):
    sandbox.channel.add_python()
    sandbox.channel.add("tool", "1", {"share/tool.txt": "from the recipe"})
    sandbox.index.add("greeter", "1", {"greeter.py": "WORD = 'hello'"})
    text = 'dependencies.conda = ["tool"]\nvariables.MODE = "fast"\n'
    repository.commit("lab.toml", text)
    assert sandbox.gpuenv("recipe", "add", repository.url)["success"]
    spec = sandbox.write("spec.toml", 'extends = "lab"\ndependencies.pip = ["greeter"]\n')
    lock, prefix = sandbox.folder / "lab.lock", sandbox.folder / "lab"
    machine = ("--gpu", "T4", "--driver", "550")

    locking = sandbox.conda("gpuenv", "lock", "-f", spec, "-o", lock, *machine, check=True)
    assert 'variables.MODE = "fast"' in locking.stdout + locking.stderr
    assert hashlib.sha256(text.encode()).hexdigest() in lock.read_text()

    repository.commit("lab.toml", text.replace("fast", "slow"))
    assert codes(sandbox.gpuenv("lock", "-f", spec, "-o", lock, "--check", *machine)) == ["lock-outdated"]

    sandbox.conda("gpuenv", "create", "--lock", lock, "-p", prefix, "-y", *machine, check=True)
    code = "import greeter, os; print(greeter.WORD, os.environ['MODE'])"
    assert sandbox.conda("run", "-p", prefix, "python", "-c", code, check=True).stdout.strip() == "hello fast"
    assert (prefix / "share" / "tool.txt").is_file()
