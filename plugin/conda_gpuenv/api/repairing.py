"""Repair an environment: the doctor's remedies become a plan, which is verified and installed like any."""

from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from conda_gpuenv.doctor.examine import Examination
from conda_gpuenv.doctor.faults import Replace
from conda_gpuenv.indexes.network import Network
from conda_gpuenv.install import apply
from conda_gpuenv.install.fetch.files import fetch
from conda_gpuenv.install.package_scans import PackageScanner
from conda_gpuenv.install.progress import Progress
from conda_gpuenv.install.repair import changes_of, steps_of
from conda_gpuenv.install.undo.guard import require_writable
from conda_gpuenv.models.findings import Code, Finding, Refusal
from conda_gpuenv.resolve.repair import Repair, RepairResolver


class Repairer:
    def __init__(self, examination: Examination, network: Network, progress: Progress) -> None:
        """Plan the repair. Nothing is changed yet."""
        self._examination, self._network, self._progress = examination, network, progress
        self._inventory = inventory = examination.inventory
        require_writable(inventory.prefix)
        pins = list(inventory.record.pins) if inventory.record else []
        if inventory.environment.is_conda and find_spec("conda"):
            from conda_gpuenv.install.user_pins import read_pins

            pins += [pin.limit for pin in read_pins(inventory.prefix)]
        self._resolver = RepairResolver(examination, network, pins)
        self.repair = self._resolve()

    @property
    def steps(self) -> tuple[str, ...]:
        return steps_of(self.repair, self._inventory)

    def _resolve(self) -> Repair:
        try:
            with self._progress.step("Choosing the packages"):
                return self._resolver.resolve()
        except Refusal as refusal:
            raise Refusal(*refusal.findings, *self._examination.findings) from None

    def verify(self) -> None:
        """Scan the packages to come, and plan again until none is left unscanned."""
        scanner = PackageScanner(self._network, self._progress)
        while scanner.learn(self.repair.plan):
            self.repair = self._resolve()

    def install(self, examine: Callable[[], Examination]) -> tuple[Examination, list[Finding]]:
        """Make the repair, or undo it. Return the result's examination, and the install's findings."""
        after: list[Examination] = []

        def check(prefix: Path) -> list[Finding]:
            with self._progress.step("Checking"):
                after.append(examine())
            return self._uncured(after[0])

        network, progress, prefix = self._network, self._progress, self._inventory.prefix
        fetched = fetch(self.repair.plan, network, progress)
        todo = changes_of(replace(self.repair, plan=fetched.plan), self._inventory)
        findings = apply.update(fetched, prefix, network, progress, check=check, todo=todo)
        return after[0], findings

    def _uncured(self, after: Examination) -> list[Finding]:
        """The errors that the repair should have cured. Those of a package that it skipped do not count."""
        skipped = {r for r in self._examination.remedies if isinstance(r, Replace)} - {*self.repair.remedies}
        left = [
            replace(fault.finding, hint="")
            for fault in after.faults
            if fault.finding.is_error and fault.needs_packages and skipped.isdisjoint(fault.remedies)
        ]
        message = "The repair did not cure the environment, so it was undone."
        hint = "`conda gpuenv create` plans a new environment as a whole."
        return [Finding(Code.INSTALL_FAILED, message, hint), *left] if left else []
