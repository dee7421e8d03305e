"""Repair an environment: the doctor's remedies become a plan, which is verified and installed like any."""

from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from conda_gpuenv.api._pipeline.diagnosis import DiagnoseResult, diagnosis
from conda_gpuenv.api._pipeline.sequence import Change
from conda_gpuenv.api.values import DEFAULT_OPTIONS
from conda_gpuenv.doctor.examine import Examination
from conda_gpuenv.doctor.faults import Replace
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.install import apply
from conda_gpuenv.install.fetch.files import Fetched
from conda_gpuenv.install.package_scans import PackageScanner
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.install.repair import changes_of, steps_of
from conda_gpuenv.install.undo.guard import require_writable
from conda_gpuenv.models.findings import Code, Finding, Refusal
from conda_gpuenv.models.plan import Plan
from conda_gpuenv.resolve.repair import Repair, RepairResolver
from conda_gpuenv.settings import Settings


class Repairer(Change[DiagnoseResult]):
    _repair: Repair

    def __init__(
        self,
        examination: Examination,
        examine: Callable[[], Examination],
        settings: Settings,
        progress: Progress,
    ) -> None:
        super().__init__(Network(settings.pip), progress, DEFAULT_OPTIONS, dry_run=settings.dry_run)
        self._examination, self._examine = examination, examine
        self.findings: list[Finding] = []  # of the plan and the install
        self._inventory = inventory = examination.inventory
        require_writable(inventory.prefix)
        pins = list(inventory.record.pins) if inventory.record else []
        if inventory.environment.is_conda and find_spec("conda"):
            from conda_gpuenv.install.user_pins import read_pins

            pins += [pin.limit for pin in read_pins(inventory.prefix)]
        self._resolver = RepairResolver(examination, self.network, pins)

    def plan(self) -> Plan:
        try:
            with self.progress.step("Choosing the packages"):
                self._repair = self._resolver.resolve()
        except Refusal as refusal:
            raise Refusal(*refusal.findings, *self._examination.findings) from None
        self.findings = list(self._repair.plan.findings)
        return self._repair.plan

    def propose(self, plan: Plan, *, revised: bool) -> DiagnoseResult:
        return diagnosis(self._examination, [], steps_of(self._repair, self._inventory))

    def verify(self, plan: Plan) -> Plan:
        scanner = PackageScanner(self.network, self.progress)
        while scanner.learn(plan):
            plan = self.plan()
        return plan

    def install(self, fetched: Fetched, proposal: DiagnoseResult) -> DiagnoseResult:
        after: list[Examination] = []

        def check(prefix: Path) -> list[Finding]:
            with self.progress.step("Checking"):
                after.append(self._examine())
            return self._uncured(after[0])

        prefix = self._inventory.prefix
        todo = changes_of(replace(self._repair, plan=fetched.plan), self._inventory)
        self.findings[:0] = apply.update(fetched, prefix, self.network, self.progress, check=check, todo=todo)
        return replace(proposal, examination=after[0])

    def _uncured(self, after: Examination) -> list[Finding]:
        """The errors that the repair should have cured. Those of a package that it skipped do not count."""
        skipped = {r for r in self._examination.remedies if isinstance(r, Replace)} - {*self._repair.remedies}
        left = [
            replace(fault.finding, hint="")
            for fault in after.faults
            if fault.finding.is_error and fault.needs_packages and skipped.isdisjoint(fault.remedies)
        ]
        message = "The repair did not cure the environment, so it was undone."
        hint = "`conda gpuenv create` plans a new environment as a whole."
        return [Finding(Code.INSTALL_FAILED, message, hint), *left] if left else []
