"""The one sequence by which an environment changes: plan, ask, verify, fetch, install."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Generic, TypeVar

from conda_gpuenv.api.values import InstallOptions, require_consent
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.install.fetch.files import Fetched, fetch
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.models.plan import Plan

_Result = TypeVar("_Result")


class Change(ABC, Generic[_Result]):
    """A subclass says what each step means for a new environment, an update or a repair."""

    def __init__(
        self, network: Network, progress: Progress, options: InstallOptions, *, dry_run: bool
    ) -> None:
        self.network, self.progress, self.options, self.dry_run = network, progress, options, dry_run

    def run(self, confirm: Callable[[_Result], bool] | None) -> _Result:
        plan = self.plan()
        proposal = self.propose(plan, revised=False)
        if self.dry_run:
            return proposal
        if not self.is_needed(proposal):
            return self.skip(proposal)
        require_consent(confirm, proposal)
        asked, plan = plan, self.verify(plan)
        if plan != asked:
            revised = (plan.conda, plan.pip) != (asked.conda, asked.pip)
            proposal = self.propose(plan, revised=revised)
            if revised:
                require_consent(confirm, proposal)
        only, folder = self.to_fetch(proposal), self.options.packages
        fetched = fetch(plan, self.network, self.progress, only=only, folder=folder)
        return self.install(fetched, proposal)

    @abstractmethod
    def plan(self) -> Plan: ...

    @abstractmethod
    def propose(self, plan: Plan, *, revised: bool) -> _Result:
        """What would be done. `revised` says that the user has agreed to other packages before."""

    def is_needed(self, proposal: _Result) -> bool:
        return True

    def skip(self, proposal: _Result) -> _Result:
        return proposal

    @abstractmethod
    def verify(self, plan: Plan) -> Plan:
        """Read the files that the plan made guesses about, and return a plan that rests on none."""

    def to_fetch(self, proposal: _Result) -> Collection[str] | None:
        """The names of the packages whose files are needed, or None for all."""
        return None

    @abstractmethod
    def install(self, fetched: Fetched, proposal: _Result) -> _Result: ...
