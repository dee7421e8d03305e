"""Packages that come as sdists, repositories or folders: their metadata and their builds."""

from conda_gpuenv.models.findings import Finding


class UnknownRequirements(Finding):
    """Only a build can tell what a package requires."""


class OtherRequirements(Finding):
    """A build has shown that its package requires other things than the plan took it to. A new plan knows."""
