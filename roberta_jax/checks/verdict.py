"""What a check finds, and how the hosts' findings become one report."""

import dataclasses
import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from roberta_jax.checks.hosts import results_of_all_hosts
from roberta_jax.errors import InputError, RunError
from roberta_jax.wording import summarized

logger = logging.getLogger(__name__)


class Verdict(NamedTuple):
    passed: bool
    figure: float | None
    detail: str  # What the figure means, or why the check failed.


# A check, or the reason why it is skipped.
Check = Callable[[], Verdict] | str


@dataclasses.dataclass
class Findings:
    checks: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)
    # A host that is still in a check can take part in no other.
    has_stuck_host: bool = False

    @property
    def passed(self) -> bool:
        return all(check["passed"] for check in self.checks)

    def add(self, name: str, check: Check) -> None:
        """It passes only if it does so on every host."""
        if self.has_stuck_host:
            check = "A process is stuck in an earlier check."
        if isinstance(check, str):
            self.skipped[name] = check
            logger.warning(f"{name}: Skipped. {check}")
            return
        results = results_of_all_hosts(lambda: _run(name, check), lambda fields: not fields[0])
        self.has_stuck_host = None in results
        passed, figure, detail = _combined([fields and Verdict(*fields) for fields in results])
        # JSON has no NaN.
        figure = float(f"{figure:.4g}") if figure is not None and math.isfinite(figure) else None
        self.checks.append({"name": name, "passed": passed, "figure": figure, "detail": detail})


def _run(name: str, check: Callable[[], Verdict]) -> Verdict:
    try:
        verdict = check()
    except (InputError, RunError) as error:
        verdict = Verdict(False, None, str(error))
    except Exception as error:  # Whatever broke is what the user came to find out.
        verdict = Verdict(False, None, summarized(error))
    (logger.info if verdict.passed else logger.error)(f"{name}: {verdict.detail}")
    return verdict


def _combined(verdicts: list[Verdict | None]) -> Verdict:
    """The first failure, and otherwise process 0's verdict."""
    failures = {host: x for host, x in enumerate(verdicts) if x and not x.passed}
    stuck = [host for host, verdict in enumerate(verdicts) if verdict is None]
    if failures:
        first = next(iter(failures.values()))
        where = f"On process {_listed(list(failures))}: " if len(failures) < len(verdicts) else ""
        return first._replace(detail=where + first.detail)
    if stuck or verdicts[0] is None:
        cause = "Can the hosts' devices reach each other?"
        return Verdict(False, None, f"It did not end on process {_listed(stuck)}. {cause}")
    return verdicts[0]


def _listed(hosts: list[int]) -> str:
    return ", ".join(map(str, hosts))
