import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from conda_gpuenv.cli import main
from conda_gpuenv.models.findings import note
from conda_gpuenv.project.loading import load_spec
from conda_gpuenv.spec.starter import starter_text
from conda_gpuenv.storage import tomllib
from support.sandbox import codes


@pytest.fixture
def convert(gpuenv, write):
    """The tables that `init --from` writes, and what it says that it left out."""

    def run(name, content):
        answer = gpuenv("init", "--from", write(name, content))
        assert answer["success"], answer
        load_spec(answer["path"])
        return tomllib.loads(answer["spec"]), " ".join(f["message"] for f in answer["findings"])

    return run


def environment(*conda, pip=()):
    return json.dumps({"dependencies": [*conda, {"pip": list(pip)}]})


def test_the_starter_is_valid_and_so_are_its_examples(gpuenv, write):
    text = gpuenv("init")["spec"]
    assert list(load_spec("spec.toml").frameworks) == ["torch"]
    lines = [
        line[2:] if line.startswith("# [") or (" = " in line and line[0] == "#") else line
        for line in text.split("\n")
    ]
    spec = load_spec(write("all.toml", "\n".join(lines)))
    assert all([spec.python, spec.cuda, spec.conda, spec.sources.channels, spec.variables, spec.targets])


def test_an_existing_file_is_kept_without_force(gpuenv, write):
    path = write("spec.toml", "# mine")
    assert codes(gpuenv("init")) == ["invalid-file"]
    assert gpuenv("init", "--dry-run")["path"] is None
    assert path.read_text() == "# mine"
    assert gpuenv("init", "--force")["spec"] == path.read_text()


def test_the_input_is_never_the_output(gpuenv, write):
    path = write("environment.yml", environment("pytorch"))
    assert codes(gpuenv("init", "--from", path, "-o", path, "--force")) == ["usage"]


def test_from_a_recipe(gpuenv, write):
    gpuenv("init", "--recipe", "paddleocr")
    assert list(load_spec("spec.toml").frameworks) == ["paddle"]
    write("shared/base.toml", 'python = "3.9"')
    gpuenv("init", "--recipe", "shared/base.toml", "-o", "project/spec.toml")
    assert load_spec("project/spec.toml").python == "==3.9.*"
    assert codes(gpuenv("init", "--recipe", "none", "-o", "other.toml")) == ["invalid-spec"]


@pytest.mark.parametrize(
    ("conda", "pip", "frameworks", "cuda"),
    [
        (["pytorch::pytorch=2.0.0", "pytorch-cuda=11.7.0"], [], {"torch": "2.0.0"}, "11.7"),
        (["pytorch=1.12.1=py3.9_cuda11.3_cudnn8.3.2_0"], [], {"torch": "1.12.1"}, "11.3"),
        (["pytorch-gpu>=2.4", "cuda-version>=12,<13"], [], {"torch": ">=2.4"}, ">=12,<13"),
        (["tensorflow-gpu=2.10", "cudatoolkit=11.2.2"], [], {"tensorflow": "2.10"}, "11.2"),
        (["jaxlib=*=*cuda*", "jax", "nvidia/label/cuda-12.4.1::cuda-cudart"], [], {"jax": "*"}, "12.4"),
        ([], ["torch==1.11.0+cu113"], {"torch": "1.11.0"}, "11.3"),
        ([], ["paddlepaddle_gpu==2.4.2.post112"], {"paddle": "2.4.2"}, "11.2"),
        ([], ["tensorflow[and-cuda]==2.15.0.post1"], {"tensorflow": "==2.15.0.post1"}, None),
        ([], ["jax[cuda12_pip]>=0.4.30"], {"jax": ">=0.4.30"}, "12"),
        ([], ["jax==0.4.26", "jaxlib==0.4.26+cuda12.cudnn89"], {"jax": "0.4.26"}, "12"),
        ([], ["cupy-cuda11x", "onnxruntime-gpu~=1.18"], {"cupy": "*", "onnxruntime": "~=1.18"}, "11"),
        ([], ["cupy-cuda117"], {"cupy": "*"}, "11.7"),
        ([], ["torch==2.4.1", "nvidia-cuda-runtime-cu12==12.1.105"], {"torch": "2.4.1"}, "12.1"),
        ([], ["-i https://download.pytorch.org/whl/cu126", "torch"], {"torch": "*"}, "12.6"),
        (
            [],
            ["https://site.test/torch-2.0.1%2Bcu118-cp310-cp310-linux_x86_64.whl"],
            {"torch": "2.0.1"},
            "11.8",
        ),
        ([], ["torch==2.2.0; sys_platform == 'darwin'", "torch==2.6.0"], {"torch": "2.6.0"}, None),
    ],
)
def test_packages_become_frameworks_and_cuda_limits(convert, conda, pip, frameworks, cuda):
    tables, _ = convert("environment.yml", environment(*conda, pip=pip))
    assert (tables["frameworks"], tables.get("cuda", {}).get("version")) == (frameworks, cuda)
    assert "dependencies" not in tables


def test_a_full_export(convert):
    tables, said = convert(
        "environment.yml",
        """\
name: /home/me/envs/vision
channels: [pytorch]
dependencies:
  - _libgcc_mutex=0.1=main
  - blas=1.0=mkl
  - ca-certificates=2023.1.10=h06a4308_0
  - cpuonly=2.0=0
  - cudatoolkit=10.2.89=hfd86e86_1
  - cudnn=8.2.1=cuda11.3_0
  - libgcc-ng=11.2.0=h1234567_1
  - nccl=2.12.12.1=h0800d71_0
  - openssl=1.1.1t=h7f8727e_0
  - pandas=1.5.3=py39h417a72b_0
  - python=3.9.16=h7a1cb2a_2
  - pip:
      - --pre
      - -r missing.txt
      - torch==1.12.1+cu113
      - torchvision==0.13.1+cu113
variables: {MODE: fast}
prefix: /home/me/envs/vision
""",
    )
    assert tables == {
        "name": "vision",
        "python": "3.9.16",
        "frameworks": {"torch": "1.12.1"},
        "cuda": {"version": "11.3", "cudnn": "8", "components": ["nccl"]},
        "dependencies": {"conda": ["blas=1.0=mkl", "pandas=1.5.3"], "pip": ["torchvision==0.13.1"]},
        "sources": {"channels": ["pytorch", "conda-forge"], "prereleases": True},
        "variables": {"MODE": "fast"},
    }
    lost = "_libgcc_mutex ca-certificates cpuonly cudatoolkit cudnn libgcc-ng nccl openssl pandas"
    assert [w for w in [*lost.split(), "missing.txt", "prefix", "conda-forge"] if w not in said] == []


@pytest.mark.parametrize(
    ("option", "sources"),
    [
        ("--extra-index-url https://download.pytorch.org/whl/cu118", {"vendor-indexes": True}),
        ("-f https://download.pytorch.org/whl/torch_stable.html", {"vendor-indexes": True}),
        ("-i https://www.paddlepaddle.org.cn/packages/stable/cu118/", {"vendor-indexes": True}),
        (
            "-f https://mirror.test/pytorch/cu118/",
            {
                "vendor-indexes": {"pytorch": "https://mirror.test/pytorch"},
                "find-links": ["https://mirror.test/pytorch/cu118/"],
            },
        ),
        ("-i https://download.pytorch.org/whl/cpu", None),
        ("-i https://me:hunter2@index.test/simple", {"index-url": "https://index.test/simple"}),
        ("-i https://me:${TOKEN}@index.test/simple", {"index-url": "https://me:${TOKEN}@index.test/simple"}),
        (
            "-f https://site.test/torch-2.0.0+cu118.html",
            {"find-links": ["https://site.test/torch-2.0.0+cu118.html"]},
        ),
    ],
)
def test_index_options(convert, monkeypatch, option, sources):
    monkeypatch.setenv("TOKEN", "hunter2")
    tables, said = convert("requirements.txt", f"{option}\ntorch\n")
    assert tables.get("sources") == sources
    assert "hunter2" not in said


def test_a_requirements_file_keeps_its_paths_true(convert):
    lines = [
        "-e .",
        "six @ file:///build/six_1/work",
        "what is this?",
        "nvidia-ml-py",
        "cuda-python",
        "torchaudio",
    ]
    tables, said = convert("project/requirements.txt", "\n".join(lines))
    assert tables["dependencies"]["pip"] == [
        "-e ./project",
        "six",
        "nvidia-ml-py",
        "cuda-python",
        "torchaudio",
    ]
    assert tables["frameworks"] == {"torch": "*"}
    assert "line 3: 'what is this?'" in said


def test_conda_lists(convert):
    lines = [
        "# platform: linux-64",
        "https://site.test/lab/linux-64/scipy-1.9.3-py39_0.conda",
        "torch=2.1.0=pypi_0",
    ]
    tables, _ = convert("packages.txt", "\n".join(lines))
    assert (tables["frameworks"], tables["dependencies"]) == ({"torch": "2.1.0"}, {"conda": ["scipy=1.9.3"]})
    assert tables["sources"] == {"channels": ["https://site.test/lab"]}


def test_a_toolkit_with_no_framework_becomes_components(convert):
    tables, _ = convert("environment.yml", environment("cuda-toolkit=12.4", "cudnn=9.1"))
    assert {"cudart", "cublas", "nvcc", "cudnn"} <= set(tables["cuda"].pop("components"))
    assert tables["cuda"] == {"version": "12.4", "cudnn": "9.1"}


def test_the_gpuenv_key_is_carried_over(convert):
    gpuenv = {"frameworks": {"torch": {"source": "pypi"}}, "targets": {"a lab": {"gpus": ["T4"]}}}
    tables, _ = convert("environment.yml", json.dumps({"dependencies": ["pytorch=2.5"], "gpuenv": gpuenv}))
    assert tables["frameworks"] == {"torch": {"source": "pypi", "version": "2.5"}}
    assert tables["targets"] == gpuenv["targets"]


def test_a_release_from_before_the_catalog_is_flagged(convert):
    assert "tensorflow 1.15.0 is older than" in convert("requirements.txt", "tensorflow-gpu==1.15.0")[1]


@pytest.mark.parametrize(
    ("name", "text"), [("a.txt", ""), ("a.md", "Some words.\nMore words."), ("a.toml", "")]
)
def test_another_kind_of_file_is_refused(gpuenv, write, tmp_path, name, text):
    assert set(codes(gpuenv("init", "--from", write(name, text)))) == {"invalid-spec"}
    assert not (tmp_path / "spec.toml").exists()


def test_from_an_environment(gpuenv, write, tmp_path):
    def conda(name, version, *depends):
        record = {"depends": depends, "channel": "https://site.test/conda-forge/linux-64"}
        write(f"vision/conda-meta/{name}-{version}-0.json", json.dumps(record))

    def wheel(name, version, *requires, origin=None):
        folder = f"vision/lib/python3.11/site-packages/{name}-{version}.dist-info"
        write(f"{folder}/METADATA", "".join(f"Requires-Dist: {r}\n" for r in requires))
        write(f"{folder}/direct_url.json", json.dumps(origin or {}))

    conda("python", "3.11.9", "openssl >=3")
    conda("openssl", "3.3.0")
    conda("pandas", "2.2.2", "numpy >=1.23", "pytz")
    conda("numpy", "1.26.4")
    conda("pytz", "2024.1")
    write("vision/conda-meta/history", "# update specs: ['python=3.11', 'numpy']\n")
    write("vision/conda-meta/state", '{"env_vars": {"MODE": "fast"}}')
    wheel("torch", "2.4.1", "sympy", "nvidia-cuda-runtime-cu12==12.1.105", "nvidia-cublas-cu12")
    wheel("sympy", "1.13")
    wheel("nvidia_cuda_runtime_cu12", "12.1.105")
    wheel("nvidia_cublas_cu12", "12.1.3.1")
    wheel(
        "tool",
        "1",
        "torch",
        origin={"url": "https://git.test/t", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
    )

    assert tomllib.loads(gpuenv("init", "-p", tmp_path / "vision")["spec"]) == {
        "name": "vision",
        "python": "3.11",
        "frameworks": {"torch": "2.4.1"},
        "cuda": {"version": "12.1"},
        "dependencies": {
            "conda": ["numpy=1.26.4", "pandas=2.2.2"],
            "pip": ["tool @ git+https://git.test/t@abc"],
        },
        "sources": {"channels": ["conda-forge"]},
        "variables": {"MODE": "fast"},
    }
    assert codes(gpuenv("init", "-p", tmp_path, "--force")) == ["invalid-prefix"]


def test_what_is_left_out_is_in_the_file_and_on_the_screen(write, tmp_path, capsys):
    assert main(["init", "--from", str(write("requirements.txt", "paddlepaddle==2.6.2"))]) == 0
    assert "paddlepaddle==2.6.2" in capsys.readouterr().err
    assert (
        "paddlepaddle==2.6.2"
        in (tmp_path / "spec.toml").read_text().partition("# Added, changed or left out:")[2]
    )


@given(text=st.text())
def test_any_text_stays_text(text):
    tables = {"name": "a", "variables": {"A": text}, "targets": {text: {"driver": text}}}
    assert tomllib.loads(starter_text(tables, [note(text, text)])) == tables
