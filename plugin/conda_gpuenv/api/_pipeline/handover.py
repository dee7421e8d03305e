"""A new environment that one of conda's own commands links, and that we finish."""

import atexit
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from conda.core.envs_manager import unregister_env

from conda_gpuenv.api._pipeline.installation import Creation, InstallResult, require_native
from conda_gpuenv.api._pipeline.origins import installed_file, origin_files
from conda_gpuenv.api._pipeline.planner import Planner
from conda_gpuenv.api.values import DEFAULT_OPTIONS
from conda_gpuenv.install.apply import Installation
from conda_gpuenv.install.changes import changes
from conda_gpuenv.install.fetch.files import Fetched
from conda_gpuenv.install.prefixes import is_environment, recovered, require_free
from conda_gpuenv.install.undo.guard import guarded
from conda_gpuenv.models.findings import Finding
from conda_gpuenv.models.plan import Plan


class Handover(Creation):
    """Plans and fetches at once, so that a refusal comes before conda removes or installs anything."""

    def __init__(self, planner: Planner, prefix: Path | None) -> None:
        super().__init__(planner, prefix, DEFAULT_OPTIONS)
        self._guard = ExitStack()
        self._fetched: Fetched | None = None
        self._installation: Installation | None = None
        with recovered(prefix, dry_run=self.dry_run, creating=True) as earlier:
            if prefix and not is_environment(prefix):
                require_free(prefix, force=False)  # a failure removes the folder, so it must be empty
            self.result = self.run(None)
        self.recovery = earlier  # what was done about an earlier, unfinished change

    def plan(self) -> Plan:
        self.planner.obey_pins()
        plan = self.planner.plan_one()
        require_native(plan, self.planner.request)  # conda solves for this platform, also in a dry run
        return plan

    def install(self, fetched: Fetched, proposal: InstallResult) -> InstallResult:
        self._fetched = fetched  # for `begin` and `finish`
        return proposal

    def begin(self, target: Path) -> None:
        """conda is about to link into `target`. From here on, whatever stops it removes the environment."""
        prefix, planner = self.result.prefix, self.planner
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
        plan, prefix = self.result.plan, self._installation.prefix
        with self._guard:
            todo = replace(changes(plan, prefix), forget=specs)
            todo = replace(
                todo,
                files=origin_files(self.planner, prefix)
                | installed_file(self.planner, self._installation.fetched.plan, prefix),
            )
            check = self.check(plan)
            findings = self._installation.carry_out(todo, check)
        atexit.unregister(self._abandon)
        return list(self.done(self.result, findings).findings)
