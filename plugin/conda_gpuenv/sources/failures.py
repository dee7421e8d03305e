"""Why a build failed. The causes are those that `explain` knows."""

from __future__ import annotations

import io
import re

from conda_gpuenv.indexes.network import Network
from conda_gpuenv.logs import excerpt
from conda_gpuenv.models.findings import Code, Refusal, redact
from conda_gpuenv.project.known_modules import holder_of_header
from conda_gpuenv.sources import MissingHeader
from conda_gpuenv.sources.backend import BuildFailed

_NO_HEADER = re.compile(r"fatal error: '?([\w./+-]+)(?:: No such file|' file not found)")
_FIRST_ERROR = re.compile(r".*(?:(?:\d\)?|fatal|#error) *:? +(?:fatal )?error\b|nvcc fatal).*")


def build_failure(name: str, failure: BuildFailed, network: Network) -> Refusal:
    from conda_gpuenv.doctor.logs.causes import build_cause  # slow to import

    if failure.lacks_tools:
        code = Code.SOURCE_UNREACHABLE if network.settings.offline else Code.INSTALL_FAILED
        message = f"What the build of {name} requires cannot be installed:\n{excerpt(failure.output)}"
        hint = "Check the indexes. Offline, give --packages a folder from `conda gpuenv export`."
        return Refusal.of(code, message, hint)
    # The compiler's own error lies far above the end, which is Python's traceback.
    errors = [line for line in failure.output.splitlines() if len(line) < 2000 and _FIRST_ERROR.match(line)]
    first = f"{redact(errors[0].strip())[:500]}\n…\n" if errors else ""
    message = f"{name} cannot be built:\n{first}{excerpt(failure.output)}"
    absent = _NO_HEADER.search(failure.output)
    if absent and (holder := holder_of_header(header := absent[1])):
        hint = f"conda-forge's {holder} has {header}. Add it to the conda dependencies."
        return Refusal(
            MissingHeader(Code.INSTALL_FAILED, message, hint, package=name, header=header, holder=holder)
        )
    if cause := build_cause(io.BytesIO(failure.output.encode())):
        return Refusal.of(cause.code, message, f"{cause.message.splitlines()[0]} {cause.hint}")
    hint = "Add what the build needs to the spec, or take a version that has a wheel."
    return Refusal.of(Code.INSTALL_FAILED, message, hint)
