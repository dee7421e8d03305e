"""Installing what is built from source: the cache of built wheels, their paths and their kernels."""

from conda_gpuenv.models.findings import Finding


class OtherRequirements(Finding):
    """A build has shown that its package requires other things than the plan took it to. A new plan knows."""
