"""libmamba's account of a failed solve, as a conflict."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from libmambapy.solver import ProblemsMessageFormat

from conda_gpuenv.logs import save_log
from conda_gpuenv.models.constraints import comparable
from conda_gpuenv.models.findings import Code, Finding, redact
from conda_gpuenv.resolve.conflicts import Conflict, Kind

_MAX_LINES = 16
_BRANCH = re.compile("[├└]─ ")
_HINT = "Loosen or remove the package named above, or add a channel that has it."


class Problems(NamedTuple):
    names: list[str]
    explanation: str

    @classmethod
    def of(cls, outcome: Any, database: Any) -> Problems:
        nodes, _ = outcome.problems_graph(database).graph()
        names = {str(getattr(node, "name", "")) for node in nodes.values()}
        explanation = outcome.explain_problems(database, ProblemsMessageFormat())
        return cls(sorted(names), redact(explanation))

    def conflict(self, lead: str = "conda finds no solution:", hint: str = _HINT) -> Conflict:
        finding = Finding(Code.UNSATISFIABLE, f"{lead}\n{self._shortened()}", hint)
        names = {"python" if name == "python_abi" else comparable(name) for name in self.names if name}
        return Conflict(Kind.CONDA, (finding,), frozenset(names))

    def _shortened(self) -> str:
        """The tree of causes. A long one loses whole branches, so that each sentence keeps its end."""
        plain = re.sub(r"\x1b\[[\d;]*m| =\* \*| \*(?=\x1b)", "", self.explanation)
        plain = plain.replace("__gpuenv", "the plan")
        lines = [line for line in plain.splitlines()[1:] if not re.search(r"─ __\w+ is requested", line)]
        if len(lines) <= _MAX_LINES:
            return "\n".join(lines)
        kept, depth_skipped, previous_depth = [], None, 0
        for line in lines:
            branch = _BRANCH.search(line)
            depth = branch.start() if branch else 0
            if depth_skipped is None or depth <= depth_skipped:
                # Of the alternatives under one package, the first and the last stand for all.
                is_between = branch and branch[0].startswith("├") and 0 < depth <= previous_depth
                depth_skipped = depth if is_between else None
                if not is_between:
                    kept.append(line)
            previous_depth = depth
        return "\n".join([*kept, f"The full explanation is in {save_log(plain)}."])
