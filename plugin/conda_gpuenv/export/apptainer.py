"""An Apptainer definition file that installs the plan's files on a small base."""

from conda_gpuenv.export.image import ACTIVATE, BASE_IMAGE, BUILD_IMAGE, INSTALL_COMPILER, PREFIX, Steps
from conda_gpuenv.export.lines import heading
from conda_gpuenv.models.plan import Plan


def render(plan: Plan, steps: Steps) -> str:
    text, bind = "Written by `conda gpuenv export`.", ""
    if steps.secrets:
        text += f" The folder `secrets` must hold a file for each of these: {', '.join(steps.secrets)}."
        bind = ' --bind "$PWD/secrets:/run/secrets"'
    # Sections of one name are run as one script. SingularityCE knows only its own name for the root.
    script = "".join(f"%post\n{piece}" for piece in steps.pieces)
    compiler = f"%post\n{INSTALL_COMPILER}\n\n" if steps.needs_compiler else ""
    return f"""{heading(plan, text)}\
#   apptainer build{bind} IMAGE.sif THIS-FILE
#   apptainer exec{" --nv" if plan.cuda else ""} IMAGE.sif python ...
Bootstrap: docker
From: {BUILD_IMAGE}
Stage: build

%setup
mkdir -p "$SINGULARITY_ROOTFS/run/secrets"

{script}
Bootstrap: docker
From: {BASE_IMAGE}
Stage: final

%files from build
{PREFIX} {PREFIX}

{compiler}\
%environment
# The user's home is mounted, with whatever `pip install --user` has put there.
export PYTHONNOUSERSITE=1
. {ACTIVATE}

%runscript
[ $# -gt 0 ] || set -- python
exec "$@"
"""
