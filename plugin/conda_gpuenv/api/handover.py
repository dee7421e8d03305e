"""A new environment that one of conda's own commands links, and that we finish."""

import atexit
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from conda.core.envs_manager import unregister_env

from conda_gpuenv.api.installing import InstallResult, final_check, require_native
from conda_gpuenv.api.origins import origin_files
from conda_gpuenv.api.planning import Planner
from conda_gpuenv.api.values import InstallOptions
from conda_gpuenv.install.apply import Installation
from conda_gpuenv.install.changes import changes
from conda_gpuenv.install.fetch.files import fetch
from conda_gpuenv.install.prefixes import is_environment, recovered, require_free
from conda_gpuenv.install.undo.guard import guarded
from conda_gpuenv.models.findings import Finding


class Handover:
    """Plans and fetches at once, so that a refusal comes before conda removes or installs anything."""

    def __init__(self, planner: Planner, prefix: Path | None) -> None:
        self._planner, self._guard, dry_run = planner, ExitStack(), planner.request.settings.dry_run
        self._installation: Installation | None = None
        with recovered(prefix, dry_run=dry_run, creating=True) as earlier:
            if prefix and not is_environment(prefix):
                require_free(prefix, force=False)  # a failure removes the folder, so it must be empty
            planner.obey_pins()
            plan = planner.plan_one()
            require_native(plan, planner.request)
            self._fetched = None
            if not dry_run:
                plan = planner.verify(plan)
                self._fetched = fetch(plan, planner.network, planner.progress)
        self.recovery = earlier  # what was done about an earlier, unfinished change
        self.result = InstallResult(planner.findings(*plan.findings), plan, planner.source, prefix)

    def begin(self, target: Path) -> None:
        """conda is about to link into `target`. From here on, whatever stops it removes the environment."""
        prefix, planner = self.result.prefix, self._planner
        if self._installation or not (self._fetched and prefix and prefix.resolve() == target.resolve()):
            return
        journal = self._guard.enter_context(guarded(prefix, adopting=True))
        atexit.register(self._abandon)  # conda calls no hook when it fails
        self._installation = Installation(self._fetched, prefix, journal, planner.network, planner.progress)
        self._installation.claim_conda(self.result.plan.conda)

    def _abandon(self) -> None:
        self._guard.__exit__(SystemExit, SystemExit(), None)
        unregister_env(str(self.result.prefix))

    def finish(self, specs: tuple[str, ...]) -> list[Finding]:
        """Install the rest. In conda's history, the file's specs replace the `specs` that conda was given."""
        if self._installation is None:
            return []
        plan = self.result.plan
        with self._guard:
            todo = replace(changes(plan, self._installation.prefix), forget=specs)
            todo = replace(todo, files=origin_files(self._planner, self._installation.prefix))
            check = final_check(plan, self._planner.progress, InstallOptions(), self._planner.source)
            findings = self._installation.carry_out(todo, check)
        atexit.unregister(self._abandon)
        return [*findings, *self.result.findings]
