import subprocess
import sys

import pytest

from conda_gpuenv.models.spec import CudaSpec, FrameworkSpec, TargetSpec
from conda_gpuenv.spec.claiming import has_gpuenv_key
from conda_gpuenv.spec.readers.pip_files import PipRequirements

NAME = "environment.yml"
FULL = """\
name: lab
channels: [conda-forge]
dependencies:
  - python=3.10
  - pytorch::torchvision
  - pip
  - pip:
      - -i https://index.test/simple
      - --extra-index-url=https://more.test/simple
      - rich>=13  # for tables
variables:
  LEVEL: 1.10
  EMPTY:
gpuenv:
  frameworks:
    torch:
  cuda: {version: 12.10}
  dependencies:
    conda: [pandas]
  sources:
    vendor_indexes: no
  targets:
    a: &card {gpus: [8.6], driver: 535.104}
    b: {<<: *card, driver: 550}
"""


def test_the_key_and_condas_own_keys_make_one_spec(load):
    spec = load(FULL, NAME)
    assert (spec.name, spec.python) == ("lab", "==3.10.*")
    assert (spec.frameworks, spec.cuda) == ({"torch": FrameworkSpec()}, CudaSpec("==12.10.*"))
    assert (spec.conda, spec.pip) == (("pytorch::torchvision", "pip", "pandas"), ("rich>=13",))
    assert spec.variables == {"LEVEL": "1.10", "EMPTY": ""}
    assert spec.targets == {"a": TargetSpec(("8.6",), "535.104"), "b": TargetSpec(("8.6",), "550")}
    assert spec.sources.index_url == "https://index.test/simple"
    assert spec.sources.extra_index_urls == ("https://more.test/simple",)
    assert (spec.sources.vendor_indexes, spec.findings) == (False, ())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it(load, write, encoding):
    content = FULL.replace("\n", "\r\n").encode(encoding)
    assert load(content, NAME) == load(FULL, NAME)
    assert has_gpuenv_key(write(NAME, content))


def test_a_file_without_the_key_loads_with_its_frameworks_where_they_are(load):
    spec = load("dependencies: [pytorch=2.5, {pip: [paddlepaddle-gpu]}]", NAME)
    assert (spec.frameworks, spec.conda, spec.pip) == ({}, ("pytorch=2.5",), ("paddlepaddle-gpu",))


@pytest.mark.parametrize(
    ("channels", "kept", "adds"),
    [
        ("[a]", ("a",), True),
        ("[a, nodefaults]", ("a",), False),
        ("[$SITE/a]", ("${SITE}/a",), True),
    ],
)
def test_channels_follow_condas_rules(load, monkeypatch, channels, kept, adds):
    monkeypatch.setenv("SITE", "https://site.test")
    sources = load(f"channels: {channels}", NAME).sources
    assert (sources.channels, sources.adds_channels) == (kept, adds)


@pytest.mark.parametrize(
    ("entry", "python", "stays"),
    [
        ("python", "", False),
        ("python 3.11.*", "==3.11.*", False),
        ("python >= 3.9, <3.12", ">=3.9,<3.12", False),
        ("python 3.11", "==3.11.*", False),
        ("python[version='>=3.9']", ">=3.9", True),
        ("python==3.9.13", "==3.9.13", False),
        ("python=3.13=*_cp313t", "==3.13.*", True),
        ("python=3.9|3.11", "", True),
    ],
)
def test_a_python_dependency_is_the_specs_python(load, entry, python, stays):
    spec = load(f"dependencies:\n- {entry}", NAME)
    assert (spec.python, spec.conda) == (python, (entry,) * stays)


def test_requirement_files_are_read_as_pip_reads_them(load, write, tmp_path):
    write("project/pins/wheels/.keep", "")
    write("project/pins/base.txt", "-f wheels\r\nnumpy==1.26.4 \\\r\n  --hash=sha256:00\r\n".encode("utf-16"))
    write("project/pins/all.txt", "# all\n-r base.txt\n\n-e ./lib[dev]\ngit+https://git.test/a#egg=a\n")
    spec = load("dependencies:\n- pip: [-r pins/all.txt, tqdm]", f"project/{NAME}")
    assert spec.pip == ("numpy==1.26.4", "-e ./lib[dev]", "git+https://git.test/a#egg=a", "tqdm")
    assert spec.sources.find_links == (str(tmp_path / "project/pins/wheels"),)
    assert (spec.hashes, spec.findings) == ({"numpy==1.26.4": ("sha256:00",)}, ())


def test_scalars_stay_text_and_tables_merge(load):
    text = "variables:\n  <<: {A: 1, B: 1}\n  B: 010\n  C: no\n  D: 2024-01-02\n  E: =\n  F: NULL\n"
    spec = load(f"{text}gpuenv:\n  python: 3.10\n  cuda: ~", NAME)
    assert spec.variables == {"A": "1", "B": "010", "C": "no", "D": "2024-01-02", "E": "=", "F": "NULL"}
    assert spec.python == "==3.10.*"


def test_pips_options_are_kept_as_written(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TOKEN", "secret")
    lines = [
        "--extra-index https://${TOKEN}@index.test/simple  # abbreviated",
        r"-f C:\my wheels",
        "-climits.txt",
        "--pre --no-index --torch-backend=cu126",
        "a==1 ; os_name == 'posix'\t--hash=sha256:00 \\ ",
        "  --hash sha256:11",
    ]
    (tmp_path / "limits.txt").write_text("b<2")
    pip = PipRequirements(tmp_path)
    pip.add_file("\n".join(lines), tmp_path / "requirements.txt")
    assert (pip.requirements, pip.errors) == (["a==1 ; os_name == 'posix'"], [])
    assert pip.sources == {
        "extra-index-urls": ["https://${TOKEN}@index.test/simple"],
        "find-links": [r"C:\my wheels"],
        "prereleases": True,
        "no-index": True,
    }
    assert (pip.constraints, pip.hashes) == (["b<2"], {"a==1": ("sha256:00", "sha256:11")})
    [left_out] = pip.warnings()
    assert "line 4: pip's option --torch-backend" in left_out.message
    assert capsys.readouterr() == ("", "")


def test_a_requirements_file_that_includes_itself_is_refused(refusal, write):
    write("a.txt", "-r b.txt")
    write("b.txt", "-r a.txt")
    assert "includes itself" in refusal("dependencies: [{pip: [-r a.txt]}]", NAME)


def test_an_unknown_key_of_condas_is_a_warning(load):
    [finding] = load("name: a\nchanels: [a]", NAME).findings
    assert "Did you mean 'channels'?" in finding.hint


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
MERGE_BOMB = "a0: &a0 {x: y}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(12)
)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "gpuenv: {framework: {torch: '*'}}",
            "gpuenv.framework: this key is unknown. Did you mean 'frameworks'",
        ),
        ("gpu_env: {frameworks: [torch]}", "Did you mean 'gpuenv'"),
        ("gpuenv:\nframeworks: [torch]", "belongs under `gpuenv:`"),
        ("gpuenv:\n  frameworks:\n    torch: *\n", "line 3"),
        ("gpuenv:\n  frameworks:\n    torch: >=2\n", "quote values"),
        ("name: a\nname: b", "line 2: the key 'name' is given twice"),
        ("name: a\n---\nname: b", "several YAML documents"),
        ("name: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("gpuenv:\n  python: !=3.9\n", "line 2: YAML reads !=3.9 as a tag"),
        ("name: a\n[b]: c", "line 2: a key must be text"),
        ("dependencies:\n- numpy pandas", "not a conda requirement"),
        ("dependencies:\n- jax[cuda]", "not a conda requirement"),
        ("dependencies:\n- numpy>=", "not a conda requirement"),
        ("dependencies:\n- python (>=3.9)", "not a conda requirement"),
        ("name:\xa0a\nchannels: [b]", "typographic quote, space"),
        ("name：a\nchannels: [b]", "line 1"),
        ("# nothing\n", "it is empty"),
        ("name: *a", "undefined alias"),
        ("<<: a", "line 1"),
        ("dependencies:\n- pip: [--index-url]", "pip[0]: pip cannot read the options"),
        ("dependencies:\n- pip:\n  - -f 'wheels", "pip[0]: pip cannot read the options"),
        ("dependencies:\n- numpy: 1.26", "dependencies[0]: this is neither"),
        ("dependencies:\n- pip: [a, 'b=1']", "dependencies[0].pip[1]: 'b=1' is not a pip requirement"),
        ("dependencies:\n- pip: [-r none.txt]", "'none.txt' is not there"),
        ("numpy\npandas", "ends in .txt"),
        pytest.param(BOMB, "aliases expanded", id="alias bomb"),
        pytest.param("a: &a [*a]", "nested more than", id="alias loop"),
        pytest.param(MERGE_BOMB, "aliases expanded", id="merge bomb"),
        pytest.param("a: " + "[" * 100_000, "nested more than", id="nesting"),
    ],
)
def test_a_fault_names_its_place(refusal, text, said):
    message = refusal(text, NAME)
    assert NAME in message
    assert said in message


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("gpuenv:", True),
        ("{name: a, 'GpuEnv': {}}", True),
        ("gpuenv:\n  frameworks: [", True),
        ("name: gpuenv\n# gpuenv:", False),
        ("variables:\n  gpuenv: 1", False),
        ("name: [", False),
        (b"\x89PNG\0\0", False),
    ],
)
def test_has_gpuenv_key(write, content, expected):
    assert has_gpuenv_key(write(NAME, content)) is expected


def test_has_gpuenv_key_is_false_for_what_is_no_file(tmp_path):
    assert not any(map(has_gpuenv_key, [tmp_path, tmp_path / "none", "https://site.test/a.yml", "a\0"]))


def test_an_ordinary_file_costs_no_heavy_import(write):
    code = (
        "import sys; from conda_gpuenv.spec.claiming import has_gpuenv_key; has_gpuenv_key(sys.argv[1]);"
        "print({'pydantic', 'ruamel.yaml', 'packaging', 'requests'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, write(NAME, "name: a")]).strip() == b"set()"
