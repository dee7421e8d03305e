"""A Dockerfile that installs the plan's files on a small base."""

import re
from collections.abc import Iterator

from conda_gpuenv.export.image import (
    ACTIVATE,
    BASE_IMAGE,
    BUILD_IMAGE,
    INSTALL_COMPILER,
    OPTIONAL_SECRETS,
    PREFIX,
    Steps,
)
from conda_gpuenv.export.lines import heading
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.runtime.secrets import literal, passed_at_run_time
from conda_gpuenv.runtime.variables import settable

# NVIDIA's container runtime mounts the driver only if asked. Kubernetes may put it under /usr/local/nvidia.
_DRIVER = """ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
"""


def render(plan: Plan, steps: Steps) -> str:
    platform = "linux/arm64" if plan.target.platform.endswith("aarch64") else "linux/amd64"
    given = "".join(
        f" --secret id={name},{'src=$HOME/.netrc' if name in OPTIONAL_SECRETS else f'env={name}'}"
        for name in steps.secrets
    )
    names = dict.fromkeys([*steps.secrets, *OPTIONAL_SECRETS])
    mounts = " ".join(f"--mount=type=secret,id={name}" for name in names)
    passed = "".join(f" --env {name}" for name in passed_at_run_time(plan.variables))
    compiler = f"RUN {INSTALL_COMPILER}\n" if steps.needs_compiler else ""
    return f"""{heading(plan, "Written by `conda gpuenv export`.")}\
#   docker build{given} --tag IMAGE .
#   docker run --rm{" --gpus all" if plan.cuda else ""}{passed} IMAGE python ...
ARG BUILD_IMAGE={BUILD_IMAGE}
ARG BASE_IMAGE={BASE_IMAGE}

FROM --platform={platform} $BUILD_IMAGE AS build
COPY <<'END_OF_STEPS' /steps.sh
{"".join(steps.pieces)}END_OF_STEPS
RUN {mounts} sh /steps.sh

FROM --platform={platform} $BASE_IMAGE
COPY --from=build {PREFIX} {PREFIX}
{compiler}\
ENV PATH={PREFIX}/bin:$PATH LANG=C.UTF-8
{_DRIVER if plan.cuda else ""}\
{"".join(_variables(plan))}\
ENTRYPOINT ["/bin/bash", "-c", ". {ACTIVATE} && exec \\"$@\\"", "--"]
CMD ["python"]
"""


def _variables(plan: Plan) -> Iterator[str]:
    """For `docker exec` and Kubernetes' `command`, which skip the entry point. ENV takes no line break."""
    for name, value in literal(settable(plan.variables)).items():
        if value.isprintable():
            quoted = re.sub(r'["$\\]', r"\\\g<0>", value)
            yield f'ENV {name}="{quoted}"\n'
