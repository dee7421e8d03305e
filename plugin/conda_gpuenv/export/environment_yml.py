"""A plain environment.yml, with every package pinned."""

import io

from ruamel.yaml import YAML

from conda_gpuenv.export.lines import LOSSES, heading, pip_options, requirement
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.lockfile import Lock
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.models.spec import Spec
from conda_gpuenv.runtime.secrets import literal
from conda_gpuenv.runtime.variables import settable


def render(plan: Plan, source: Spec | Lock, network: Network) -> str:
    conda = [f"{package.name}={package.version}={package.build}" for package in plan.conda]
    pip = [requirement(package, network) for package in plan.pip]
    document = {
        "name": source.name,
        "channels": list(dict.fromkeys(package.channel for package in plan.conda)),
        "dependencies": [*conda, *([{"pip": [*pip_options(source.sources), *pip]}] if pip else [])],
        "variables": literal(settable(plan.variables)),
    }
    yaml, stream = YAML(), io.StringIO()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = 4096
    yaml.dump({key: value for key, value in document.items() if value}, stream)
    twins = "pip also adds any CPU twin that a dependency asks for." if pip else ""
    return heading(plan, f"{LOSSES} {twins}") + stream.getvalue()
