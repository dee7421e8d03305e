"""conda's explicit list of URLs."""

from conda_gpuenv.export.lines import LOSSES, heading, requirement
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.install.fetch.channels import package_url
from conda_gpuenv.lockfile import Lock
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.models.spec import Spec


def render(plan: Plan, source: Spec | Lock, network: Network) -> str:
    """For `conda create --file`, which cannot install wheels: they are listed as comments."""
    lines = [f"# platform: {plan.target.platform}", "@EXPLICIT"]
    lines += [f"{package_url(package)}#{package.sha256 or package.md5}" for package in plan.conda]
    lines += [f"# pip: {requirement(package, network)}" for package in plan.pip]
    return heading(plan, LOSSES) + "\n".join(lines) + "\n"
