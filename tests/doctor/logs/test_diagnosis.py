import io
import re
import string
import textwrap
import tracemalloc
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from conda_gpuenv.doctor.logs.causes import diagnose
from conda_gpuenv.doctor.logs.patterns import patterns
from conda_gpuenv.doctor.logs.search import search
from conda_gpuenv.models.findings import Code, Severity
from conda_gpuenv.storage import tomllib

REPORTS = tomllib.loads(Path(__file__).with_name("reports.toml").read_text(encoding="utf-8"))
MISSING = "ImportError: libcudnn.so.8: cannot open shared object file: No such file or directory\n"


def explain(log):
    return diagnose(io.BytesIO(log.encode() if isinstance(log, str) else log))


def faults(log):
    return [f.code.value for f in explain(log).findings if f.severity is not Severity.INFO]


def said(log):
    return " ".join(f"{finding.message} {finding.hint}" for finding in explain(log).findings)


def cut(text, width):
    return [line[at : at + width] for line in text.splitlines() for at in range(0, len(line), width)]


AT_SPACES = textwrap.TextWrapper(50, break_on_hyphens=False, break_long_words=False)
FORMS = {
    "as it is": str.encode,
    "utf-16": lambda log: log.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda log: log.encode("utf-16-be"),
    "gbk": lambda log: f"错误：\r\n{log}".encode("gbk"),
    "utf-16 inside": lambda log: (
        b"starting\n" * 99 + log.encode("ascii", "ignore").decode().encode("utf-16-le")
    ),
    "coloured": lambda log: re.sub(r"\w+", lambda word: f"\x1b[1;31m{word[0]}\x1b[0m", log),
    "wrapped at spaces": lambda log: "\n".join(map(AT_SPACES.fill, log.splitlines())),
    "cut at 80": lambda log: "\n".join(cut(log, 80)),
    "in a box": lambda log: "\n".join(f"│ {line:<67} │" for line in cut(log, 67)),
    "after a progress bar": lambda log: " 50%|█████     | 5/10\r" * 9 + log,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", REPORTS)
def test_public_reports(name, form):
    report = REPORTS[name]
    log = FORMS[form](report["log"])
    assert faults(log)[:1] == ([report["code"]] if "code" in report else [])
    answer = said(log)
    assert [text for text in report.get("mentions", ()) if text not in answer] == []


@given(st.integers(20, 120))
def test_the_answer_is_the_same_at_any_terminal_width(width):
    for name in ("onnxruntime-cublas", "torch-libstdcxx", "jax-older-cudnn", "torch-cudnn-on-the-path"):
        log = REPORTS[name]["log"]
        assert explain("\n".join(cut(log, width))).findings == explain(log).findings


@pytest.mark.parametrize(
    "log",
    [
        "",
        "AttributeError: module 'torch' has no attribute 'tensro'",
        "KeyError: 'vllm'",
        "main.c:1:10: fatal error: mine.h: No such file or directory",
        "/opt/env/compiler_compat/ld: cannot find -laio: No such file or directory",
        "compiler_compat/ld: warning: libm.so.6, needed by /usr/local/cuda/lib64/libcufile.so, not found",
        "The detected CUDA version (12.2) has a minor version mismatch with the version that was used",
        "Cannot use FlashAttention-2 backend for Volta and Turing GPUs. Using XFormers backend.",
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
        "RuntimeError: mat1 and mat2 shapes cannot be multiplied (4x3 and 5x2)",
        "CUDA error: device-side assert triggered\nCUBLAS_STATUS_NOT_INITIALIZED when calling cublasCreate",
        "CUDA_ERROR_OUT_OF_MEMORY\nCould not create cudnn handle: CUDNN_STATUS_NOT_INITIALIZED",
        "Could not load dynamic library 'libnvinfer.so.7'; dlerror: " + MISSING.replace("cudnn", "nvinfer"),
        "Could not find cuda drivers on your machine\nCreated device /job:localhost/task:0/device:GPU:0",
        "Successfully opened dynamic library libcudnn.so.8\nLoaded cuDNN version 8600",
        '--> 239     raise AssertionError("Torch not compiled with CUDA enabled")\nKeyboardInterrupt',
        "GPU Compute Capability: 8.9, Driver API Version: 12.0, Runtime API Version: 11.7",
        "GPU Compute Capability: 7.5, Driver API Version: 11.2, Runtime API Version: 11.8",
        "AttributeError: module 'numpy' has no attribute 'arrya'",
        "AttributeError: module 'onnxruntime' has no attribute 'InferenceSesion'",
        "ImportError: cannot import name 'Net' from 'models'",
        "RuntimeWarning: numpy.dtype size changed, may indicate binary incompatibility. Expected 96, got 88",
        "NCCL INFO NET/Plugin : Plugin load returned 2 : libnccl-net.so: cannot open shared object file",
        "Unable to initialize backend 'tpu': libtpu.so: cannot open shared object file",
        "backend 'rocm': module 'jaxlib.xla_extension' has no attribute 'GpuAllocatorConfig'",
    ],
)
def test_a_log_with_no_known_error_is_not_called_faultless(log):
    assert faults(log) == []
    assert "recognised" in explain(log).findings[0].message
    assert "no fault" not in said(log).lower()


@pytest.mark.parametrize(
    ("capability", "driver", "runtime", "code"),
    [("8.6", "11.4", "10.2", "gpu-unsupported"), ("7.5", "11.4", "12.0", "driver-too-old")],
)
def test_versions_that_clash_explain_a_vague_error(capability, driver, runtime, code):
    log = (
        f"GPU Compute Capability: {capability}, Driver API Version: {driver}, Runtime API Version: {runtime}"
    )
    assert faults(f"{log}\nCudnn error, CUDNN_STATUS_NOT_INITIALIZED") == [code]


def test_a_card_that_flash_attention_does_not_serve_gets_no_reinstall():
    answer = said("RuntimeError: FlashAttention only supports Ampere GPUs or newer.")
    assert "sdpa" in answer
    assert "conda gpuenv" not in answer


def test_paddles_backend_63_is_blamed_on_the_cpu():
    log = "NotImplementedError: (Unimplemented) Invalid enum backend type `63`."
    assert faults(log) == ["broken-build"]
    assert "The CPU is the cause" in said(log)


def test_a_cure_keeps_the_packages_of_the_traceback():
    log = 'File "/env/site-packages/vllm/a.py"\nFile "/env/site-packages/torch/b.py"\n'
    assert "-f SPEC" in said(log + "The NVIDIA driver on your system is too old")


def test_the_missing_driver_comes_before_the_libraries():
    assert faults(MISSING + MISSING.replace("libcudnn.so.8", "libcuda.so.1")) == ["no-gpu", "library-missing"]


def test_running_out_of_memory_hides_no_real_fault():
    assert faults(MISSING + "MemoryError: out of memory") == ["library-missing"]


def test_tensorflows_look_for_cuda_is_an_error_only_where_cuda_is_needed():
    probe = REPORTS["tensorflow-cudart-at-import"]["log"]
    assert explain(probe).findings[0].severity is Severity.WARNING
    for need in ("Cannot dlopen some GPU libraries", MISSING.replace("cudnn.so.8", "cudart.so.11.0")):
        assert explain(f"{probe}\n{need}").findings[0].is_error


def test_a_numpy_warning_hides_no_numpy_error():
    warning = "RuntimeWarning: numpy.ufunc size changed, may indicate binary incompatibility\n"
    assert faults(warning + REPORTS["paddle-ndarray-size"]["log"]) == ["python-dependency"]


@pytest.mark.parametrize("name", ["torch-system-cudnn-train", "paddle-glibc-after-advice"])
def test_one_fault_gives_one_finding(name):
    assert faults(REPORTS[name]["log"]) == [REPORTS[name]["code"]]


def test_tensorrt_is_a_fault_outside_tensorflow():
    assert faults(MISSING.replace("libcudnn", "libnvinfer")) == ["library-missing"]


@pytest.mark.parametrize("encoding", ["utf-8", "gbk", "utf-16"])
def test_a_chinese_loader_message(encoding):
    log = "ImportError: libcudart.so.10.2: 无法打开共享对象文件: 没有那个文件或目录".encode(encoding)
    assert explain(log).to_json()["libraries"] == ["libcudart.so.10.2"]


def test_the_facts_are_pulled_out():
    facts = explain(
        REPORTS["torch-on-blackwell"]["log"] + "\n" + REPORTS["torch-old-driver"]["log"]
    ).to_json()
    assert facts["framework"] == "torch"
    assert (facts["card"], facts["capability"]) == ("GeForce RTX 5060 Ti", "12.0")
    assert (facts["driver"], facts["driver_cuda"]) == ("470.86", "11.4")


@pytest.mark.parametrize("separator", ["\n", "\r", " "])
def test_a_message_is_found_wherever_the_blocks_are_cut(separator):
    filler = f"step 1 loss 0.5{separator}" * 20_000
    for offset in range(2**17 - 90, 2**17 + 1, 15):
        log = f"{filler[:offset]} {MISSING}{filler}"
        assert explain(log).to_json()["libraries"] == ["libcudnn.so.8"]


def test_a_long_log_takes_little_memory(tmp_path):
    path = tmp_path / "long.log"
    path.write_text("epoch 3 step 100 loss 0.25\n" * 1_000_000 + MISSING)
    explain(MISSING)
    tracemalloc.start()
    with path.open("rb") as log:
        findings = diagnose(log).findings
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert findings[0].code is Code.LIBRARY_MISSING
    assert peak < path.stat().st_size / 10


def test_a_new_library_is_found_after_many_repeats_of_another():
    repeats = "".join(f"{''.join(job)} {MISSING}" for job in product(string.ascii_lowercase, repeat=3)) * 2
    log = repeats + MISSING.replace("cudnn", "cufft")
    assert explain(log).to_json()["libraries"] == ["libcudnn.so.8", "libcufft.so.8"]


PHRASES = [phrase for pattern in patterns().values() for phrase in pattern.phrases]
EXAMPLES = {"library": "libx.so.1", "needed_by": "y.dll", "folder": "/a/", "name": "n", "archs": "70 75"}


def test_every_phrase_matches_its_own_wording():
    for phrase in PHRASES:
        values = EXAMPLES | {"model": "A100"}
        text = re.sub(r"\{(\w+)\}", lambda field, values=values: values.get(field[1], "8.6"), phrase.text)
        for shift in range(8):
            log = "x" * shift + " " + text.replace("...", " so on ")
            assert search([phrase], [log])[phrase], phrase.text


def test_the_patterns_name_only_what_exists():
    derived = {
        "gpu",
        "sm",
        "generation",
        "cuda_range",
        "needed_driver",
        "library_cuda",
        "create",
        "doctor",
        "fix",
        "create_from_spec",
        "pip",
        "library_wheel",
        "packages",
    }
    for name, pattern in patterns().items():
        texts = " ".join(phrase.text for phrase in pattern.phrases)
        known = {*re.findall(r"\{(\w+)\}", texts), *derived, "driver", "driver_cuda"}
        for rule in pattern.rules:
            used = {field for _, field, _, _ in string.Formatter().parse(rule.message + rule.hint) if field}
            assert used | set(rule.when) <= known, name
            assert {*rule.given, *rule.unless} <= patterns().keys(), name


@given(st.lists(st.sampled_from(PHRASES), max_size=4), st.text("0123456789.,\n", max_size=7), st.binary())
def test_any_values_and_bytes_give_an_answer(phrases, value, noise):
    log = "\n".join(re.sub(r"\{\w+\}", value, phrase.text) for phrase in phrases)
    assert all(finding.message for finding in explain(noise + log.encode()).findings)
