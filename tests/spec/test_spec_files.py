import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import jsonschema
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.models.spec import CudaSpec, FrameworkSpec, SourceSettings, Spec, TargetSpec
from conda_gpuenv.project.loading import load_spec
from conda_gpuenv.spec import documents, schema
from conda_gpuenv.storage import tomllib

ROOT = Path(__file__).parents[2]
FULL = """\
name = "ocr"  # 识别
python = "3.10"

[frameworks]
paddle = ">=2.5"
torch = { version = "2.6", source = "conda" }

[cuda]
version = "11.8"
cudnn = "8"
components = ["nvcc"]

[dependencies]
conda = ["pandas"]
pip = ["paddleocr<3"]

[sources]
channels = ["conda-forge"]
index-url = "https://index.test/simple"
extra-index-urls = ["https://more.test/simple"]
vendor-indexes = { pytorch = "https://mirror.test/whl" }

[variables]
OCR_HOME = "模型 $HOME"

[targets.Lab]
gpus = ["GTX 1060", "8.6"]
driver = "535.104.05"
platform = "linux-64"
glibc = "2.30"
"""


def test_every_key_arrives_typed(load, tmp_path):
    assert load(FULL) == Spec(
        name="ocr",
        python="==3.10.*",
        frameworks={"paddle": FrameworkSpec(">=2.5"), "torch": FrameworkSpec("==2.6.*", "conda")},
        cuda=CudaSpec("==11.8.*", "==8.*", ("nvcc",)),
        conda=("pandas",),
        pip=("paddleocr<3",),
        sources=SourceSettings(
            channels=("conda-forge",),
            index_url="https://index.test/simple",
            extra_index_urls=("https://more.test/simple",),
            vendor_indexes=True,
            vendor_mirrors={"pytorch": "https://mirror.test/whl"},
        ),
        variables={"OCR_HOME": "模型 $HOME"},
        targets={"Lab": TargetSpec(("GTX 1060", "8.6"), "535.104.05", "linux-64", "2.30")},
        file=str(tmp_path / "spec.toml"),
        folder=tmp_path,
    )


def test_every_key_is_optional(load):
    empty = load("")
    assert replace(empty, file="the spec", folder=Path(), findings=()) == Spec()
    assert ["sets nothing" in finding.message for finding in empty.findings] == [True]
    assert load("[cuda]").cuda == CudaSpec()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_change_nothing(load, encoding, newline):
    assert load(FULL.replace("\n", newline).encode(encoding)) == load(FULL)


def test_a_legacy_encoding_is_harmless_in_a_comment_only(load, refusal):
    assert load('name = "a"  # 识别'.encode("gbk")).name == "a"
    assert "variables.OCR_HOME" in (said := refusal(FULL.encode("gbk")))
    assert "Save the file as UTF-8" in said


@pytest.mark.parametrize(
    ("plain", "other"),
    [
        ('python = "3.10"', "python = 3.10"),
        ('python = "3.10"', 'Python = "py310"'),
        ('python = "3.10"', 'python = "3.10.x"'),
        ('python = "3.10"', '[dependencies]\nconda = ["python=3.10"]\n#'),
        ('python = "3.10"', 'python = "３．１０"'),
        ("[frameworks]", "[FRAMEWORKS]"),
        ("paddle =", "PaddlePaddle_GPU ="),
        ("\ntorch =", "\nPyTorch ="),
        ('">=2.5"', '" >= 2.5 "'),
        ('"2.6"', "2.6"),
        ('"2.6"', '"==2.6.*"'),
        ('"conda" }', '"Conda" }'),
        ('"11.8"', "11.8"),
        ('"11.8"', '"cu118"'),
        ('"11.8"', '"CUDA 11.8"'),
        ('"8"', "8"),
        ('["nvcc"]', '"NVCC"'),
        ("extra-index-urls", "extra_index_urls"),
        ("{ pytorch =", "{ torch ="),
        ('"8.6"', "8.6"),
        ('"linux-64"', '"Linux_64"'),
        ('"2.30"', "2.30"),
    ],
)
def test_other_spellings_give_the_same_spec(load, plain, other):
    text = FULL if "dependencies" not in other else plain
    assert plain in text
    assert load(text.replace(plain, other)) == load(text)


@pytest.mark.parametrize(
    ("wanted", "version", "cuda"),
    [("2.1.0+cu118", "==2.1.0.*", "==11.8.*"), ("==2.4.2.post112", "==2.4.2", "==11.2.*")],
)
def test_a_build_tag_limits_cuda(load, wanted, version, cuda):
    spec = load(f'frameworks.paddle = "{wanted}"')
    assert (spec.frameworks["paddle"].version, spec.cuda.version) == (version, cuda)


FAULTS = {
    'pyhton = "3.10"': ["pyhton: this key is unknown", "Did you mean 'python'?"],
    '[targets.lab]\ngpu = ["T4"]': ["targets.lab.gpu:", "Did you mean 'gpus'?"],
    'frameworks.tourch = "*"': ["frameworks.tourch:", "Did you mean 'torch'?"],
    'frameworks.torch.sorce = "conda"': ["frameworks.torch.sorce:", "Did you mean 'source'?"],
    'frameworks.torch.source = "github"': ["any, conda, pypi, vendor"],
    'frameworks.torch = "new"': ["frameworks.torch", "not a version"],
    'frameworks.torch = "2.1+cpu"': ["CPU build"],
    'frameworks = { torch = "2", pytorch = "1" }': ["'torch' and 'pytorch' mean the same"],
    '[sources]\nindex-url = "./a"\nindex_url = "./b"': ["mean the same"],
    'torch = "*"': ["belongs under [frameworks]"],
    'channels = ["a"]': ["belongs under [sources]"],
    '[cuda]\npython = "3.10"': ["cuda.python", "top level"],
    'cuda.components = ["cudart", "cubals"]': ["cuda.components[1]", "Did you mean 'cublas'?"],
    'dependencies = ["pandas"]': ["must be a table", "conda, pip"],
    'dependencies.pip = ["numpy=1.26"]': ["dependencies.pip[0]", "not a pip requirement"],
    'dependencies.pip = ["--pre"]': ["is an option"],
    'dependencies.conda = ["numpy, pandas"]': ["not a conda requirement"],
    'sources.vendor-indexes = "perhaps"': ["true, false or a table"],
    'sources.index-url = "index.test/simple"': ["not a URL"],
    'variables."A B" = "x"': ["not a variable's name"],
    "variables.A = [1]": ["variables.A", "one piece of text"],
    'targets.lab.platform = "linux-ppc64le"': ["linux-64, linux-aarch64, win-64"],
    'targets.lab.cpu = "perhaps"': ["true or false"],
    "\n[targets.lab]\ndriver = 535.104.05\n": ["line 3", "in quotes"],
    "name = “a”\n": ["line 1", "typographic"],
    "```toml\n```\n": ["Markdown fence"],
    "<!DOCTYPE html>\n": ["web page"],
}


@pytest.mark.parametrize(("text", "said"), FAULTS.items())
def test_a_fault_names_the_file_the_key_and_the_cure(refusal, text, said):
    message = refusal(text)
    assert [part for part in ["invalid-spec", "spec.toml", *said] if part not in message] == []


def test_a_syntax_error_shows_no_password(refusal):
    assert "hunter2" not in refusal("[sources]\nindex-url = https://me:hunter2@index.test/simple\n")


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(Refusal, match=r"none\.toml: it cannot be read"):
        load_spec(tmp_path / "none.toml")


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"#" * (documents.MAX_BYTES + 1), "larger than 2 MiB"),
        (b"\x7fELF\0\0\0\0", "not a text file"),
        ("a = " + "[" * 100_000, "nested more than"),
        ("a." * 500_000 + "a = 1", "nested more than"),
    ],
    ids=["size", "binary", "arrays", "dotted key"],
)
def test_limits(refusal, content, said):
    assert said in refusal(content)


def test_a_large_spec_loads_whole(load):
    targets = {f"t{n}": {"gpus": ["T4"]} for n in range(50)}
    names = [f"package-{n}" for n in range(2000)]
    spec = load(tomli_w.dumps({"dependencies": {"conda": names, "pip": names}, "targets": targets}))
    assert (list(spec.conda), list(spec.pip), list(spec.targets)) == (names, names, list(targets))


def test_paths_start_at_the_spec(load, tmp_path):
    text = 'sources = { find-links = ["wheels"], channels = ["./channel"] }\ndependencies.pip = ["-e ."]'
    spec = load(text, "project/spec.toml")
    assert spec.sources.find_links == (str(tmp_path / "project" / "wheels"),)
    assert spec.sources.channels == ((tmp_path / "project" / "channel").as_uri(),)
    assert (spec.pip, spec.folder) == (("-e .",), tmp_path / "project")


def test_sources_read_the_environment_and_variables_do_not(load, monkeypatch):
    monkeypatch.setenv("TOKEN", "t0")
    spec = load('sources.index-url = "https://me:${TOKEN}@index.test"\nvariables.A = "${TOKEN}"')
    assert (spec.sources.index_url, spec.variables) == ("https://me:${TOKEN}@index.test", {"A": "${TOKEN}"})


KEYS = st.sampled_from(
    [
        *schema.SpecFile.known_keys(),
        "torch",
        "version",
        "source",
        "pip",
        "conda",
        "gpus",
        "vendor-indexes",
        "x",
    ]
)
LEAVES = st.booleans() | st.integers() | st.text("3.1*=<>,+cu -e[]@/:$~a", max_size=8)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2)
)


@given(document=st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_document_is_read_or_refused(tmp_path_factory, document):
    path = tmp_path_factory.getbasetemp() / "any.toml"
    path.write_text(tomli_w.dumps(document))
    with suppress(Refusal):
        assert isinstance(load_spec(path, offline=True), Spec)


@pytest.fixture
def published():
    return json.loads((ROOT / "docs" / "spec.schema.json").read_text(encoding="utf-8"))


def test_the_published_schema_is_in_step_with_the_model(published):
    assert published == schema.json_schema(), "Run `./dev run python tools/write_schema.py`."


def test_the_schema_accepts_real_specs_and_flags_slips(published):
    files = [*ROOT.glob("recipes/*.toml"), *ROOT.glob("examples/*.toml")]
    for text in [FULL, *(file.read_text(encoding="utf-8") for file in files)]:
        jsonschema.validate(tomllib.loads(text), published)
    for slip in ({"pyhton": "3"}, {"frameworks": {"tourch": "*"}}, {"cuda": {"components": ["x"]}}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(slip, published)
