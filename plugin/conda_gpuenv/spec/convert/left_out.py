"""conda packages that a converted spec leaves out."""

from __future__ import annotations

import re

# A full export pins these, which come with Python or the compilers' run time.
_RUNTIME = re.compile(
    r"""-.*-mutex | bzip2 | ca-certificates | certifi | ld-impl-.* | ncurses | openssl | pip | python-abi
    | lib(?:edit|expat|ffi|gcc|gfortran\d*|gomp|lzma|mpdec|nsl|sqlite|stdcxx|uuid|xcrypt|zlib)(?:-ng)?
    | readline | sqlite | tk | tzdata | ucrt | vc | vc\d+-runtime | vs20\d\d-runtime | wheel | wincertstore
    | xz | zlib""",
    re.VERBOSE,
)
BUILD_SELECTORS = ("cpuonly", "pytorch-mutex", "-tflow-select")


def is_runtime(name: str) -> bool:
    return bool(_RUNTIME.fullmatch(name))
