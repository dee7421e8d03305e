"""The public Python API, which docs/api.md describes. Nothing here prints or prompts."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING

from conda_gpuenv.api.values import InstallOptions, Request, Result
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.models.findings import Refusal
from conda_gpuenv.models.spec import TargetSpec
from conda_gpuenv.settings import Settings

__all__ = ["InstallOptions", "Progress", "Refusal", "Request", "Result", "Settings", "TargetSpec"]
__all__ += ["create", "diagnose", "explain", "export", "inspect", "lock", "plan", "repair", "update"]
__all__ += ["adapt", "add", "kernel", "list_environments", "remove"]
__all__ += ["clean", "undo", "why"]

# Only a handler on this very logger gets our records: conda's, on the root, would print them unredacted.
logging.getLogger("conda_gpuenv").propagate = False
logging.getLogger("conda_gpuenv").addHandler(logging.NullHandler())

if TYPE_CHECKING:
    from conda_gpuenv.api.verbs.adapt import adapt
    from conda_gpuenv.api.verbs.add import add
    from conda_gpuenv.api.verbs.clean import clean
    from conda_gpuenv.api.verbs.create import create
    from conda_gpuenv.api.verbs.diagnose import diagnose
    from conda_gpuenv.api.verbs.explain import explain
    from conda_gpuenv.api.verbs.export import export
    from conda_gpuenv.api.verbs.inspect import inspect
    from conda_gpuenv.api.verbs.kernel import kernel
    from conda_gpuenv.api.verbs.list_environments import list_environments
    from conda_gpuenv.api.verbs.lock import lock
    from conda_gpuenv.api.verbs.plan import plan
    from conda_gpuenv.api.verbs.remove import remove
    from conda_gpuenv.api.verbs.repair import repair
    from conda_gpuenv.api.verbs.undo import undo
    from conda_gpuenv.api.verbs.update import update
    from conda_gpuenv.api.verbs.why import why
else:

    def __getattr__(name):
        """Import each function on first use: several need conda, and some machines have none."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.verbs.{name}"), name)
