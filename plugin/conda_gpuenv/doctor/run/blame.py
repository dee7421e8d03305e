"""Whether the output of a failed computation blames the machine, the environment, or neither."""

from __future__ import annotations

import re

# In the words of CUDA's driver and runtime, which every framework passes on, and of the system.
_MACHINE_HINTS = {
    r"out.of.memory|ALLOC_FAILED|RESOURCE_EXHAUSTED|MemoryError|bad_alloc|cannot allocate memory"
    r"|failed to map segment|paging file is too small": (
        "Memory ran out. `nvidia-smi` shows what else uses the card."
    ),
    r"busy or unavailable|DEVICES?_?UNAVAILABLE|CUDA_ERROR_MPS": (
        "The card is busy, or in exclusive mode and taken. `nvidia-smi` shows what uses it."
    ),
    r"no CUDA-capable device|CUDA_ERROR_NO_DEVICE|No CUDA GPUs are available": (
        "CUDA sees no card. See that `nvidia-smi` shows one here, and on a cluster ask the scheduler for one."
    ),
    r"(libcuda\.so|libnvidia-[\w-]+\.so)[.\d]*(: cannot open|\) that Paddle)|nvcuda\.dll|stub.library": (
        "The driver's library was not found. In a container, its folder must be on LD_LIBRARY_PATH."
    ),
}
# Not TensorRT's or CUPTI's absence, which TensorFlow reports and survives.
_ENVIRONMENT = re.compile(
    r"no kernel image is available|NO_BINARY_FOR_GPU|compiled with an unsupported toolchain"
    r"|lib(cudart|cudnn|cublas|cufft|curand|cusolver|cusparse|nvrtc|nvJitLink)[\w.-]*: cannot open shared"
    r"|that Paddle depends on is not configured correctly|symbol lookup error|libdevice not found"
    r"|version `(GLIBCXX|CXXABI)_[\d.]+' not found"
)
# What packages that do not fit each other raise. An OSError may be a read-only home or a full disk.
_BROKEN_IMPORT = re.compile(
    r"^((Import|ModuleNotFound|Attribute|Name|Syntax|Type)Error\b|OSError: .*undefined symbol"
    r"|ValueError: .*binary incompatibility|RuntimeError: operator \S+ does not exist)",
    re.M,
)
_WANTS_GPU = re.compile(
    r"(libcuda|libnvidia-[\w-]+)\.so|nvcuda\.dll|no NVIDIA driver|driver version is insufficient|NVML"
    r"|no CUDA.capable device|CUDA_ERROR_NO_DEVICE|No CUDA GPUs|0 active drivers|infer device type"
    r"|(CUDA|GPU) (is )?(not |un)available|requires? (CUDA|an? (NVIDIA |CUDA )?GPU)",
    re.I,
)
# What the system must provide, such as the libGL that OpenCV links.
_SYSTEM_LACKS = re.compile(r"\b(lib(?!cu|nv|nccl|torch|c10|python)[\w.+-]*): cannot open shared")
_UNFIT_BINARY = re.compile(
    r"undefined symbol|operator \S+ does not exist|lib(torch|c10)[\w.]*: cannot open"
    r"|WinError 127|specified procedure could not be found|cannot enable executable stack"
)


def machine_hint(output: str) -> str | None:
    """Return a hint if the output shows a fault of the machine, such as a busy card."""
    return next((hint for words, hint in _MACHINE_HINTS.items() if re.search(words, output, re.I)), None)


def blames_environment(output: str, *, import_raised: bool) -> bool:
    """Whether the output shows a fault of the environment, and none of the machine that could explain it."""
    if machine_hint(output):
        return False
    raised = _last_traceback(output)
    return bool(_ENVIRONMENT.search(output) or (import_raised and _BROKEN_IMPORT.search(raised)))


def wants_gpu(output: str) -> bool:
    """Whether an import raised for want of a driver or a card."""
    messages = [line for line in _last_traceback(output).splitlines() if not line.startswith(" ")]
    return any(map(_WANTS_GPU.search, messages))


def shows_unfit_binary(output: str) -> bool:
    """Whether an import raised because a compiled file does not fit, as it would on any machine."""
    raised = _last_traceback(output)
    return not machine_hint(output) and bool(_ENVIRONMENT.search(raised) or _UNFIT_BINARY.search(raised))


def system_hint(output: str) -> str | None:
    """Return a hint if an import failed for want of a library that no Python package brings."""
    match = _SYSTEM_LACKS.search(output)
    return match and f"Install the conda package or the system package that has {match[1]}."


def _last_traceback(output: str) -> str:
    return output.rpartition("Traceback (most recent call last)")[2]
