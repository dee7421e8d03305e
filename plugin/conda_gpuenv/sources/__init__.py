"""Packages that come as sdists, repositories or folders: their metadata and their builds."""

from dataclasses import dataclass

from conda_gpuenv.models.findings import Finding


class UnknownRequirements(Finding):
    """Only a build can tell what a package requires."""


@dataclass(frozen=True, kw_only=True)
class MissingHeader(Finding):
    """The build of `package` has failed for a header of conda's package `holder`."""

    package: str
    header: str
    holder: str


class OtherRequirements(Finding):
    """A build has shown that its package requires other things than the plan took it to. A new plan knows."""
