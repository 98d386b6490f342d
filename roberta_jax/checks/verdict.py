"""What a check finds, and how the hosts' findings become one."""

import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from roberta_jax.errors import InputError, RunError
from roberta_jax.training.cluster import from_every_host, waiting_for
from roberta_jax.wording import summarized

logger = logging.getLogger(__name__)


class Verdict(NamedTuple):
    passed: bool
    figure: float | None
    detail: str  # What the figure means, or why the check failed.


def judge(name: str, check: Callable[[], Verdict]) -> dict[str, Any]:
    """It passes only if it does so on every host. An error is a failure, and the rest still run."""
    try:
        with waiting_for(f"the {name} check"):
            own = check()
    except (InputError, RunError) as error:
        own = Verdict(False, None, str(error))
    except Exception as error:
        own = Verdict(False, None, summarized(error))
    # Said at once, because a host that failed alone may never hear from the others again.
    (logger.info if own.passed else logger.error)(f"{name}: {own.detail}")
    verdicts = [Verdict(*fields) for fields in from_every_host(own, f"its {name} check")]
    failed = [host for host, verdict in enumerate(verdicts) if not verdict.passed]
    passed, figure, detail = verdicts[failed[0] if failed else 0]
    if 0 < len(failed) < len(verdicts):
        detail = f"On process {', '.join(map(str, failed))}: {detail}"
    # JSON has no NaN.
    figure = float(f"{figure:.4g}") if figure is not None and math.isfinite(figure) else None
    return {"name": name, "passed": passed, "figure": figure, "detail": detail}
