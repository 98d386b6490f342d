"""A Slurm job that saves before its time is up and then requeues itself."""

import re
import shlex
import sys
from dataclasses import dataclass

from roberta_jax.errors import InputError
from roberta_jax.launch.command import (
    PREEMPTED_EXIT_CODES,
    can_resume,
    require_command,
    require_multi_host_command,
)
from roberta_jax.launch.programs import ProgramError, call

CPUS_PER_GPU = 4
SECONDS_TO_SAVE = 300

_SCRIPT = """\
#!/bin/bash
# Outlive a SIGTERM, so that the tasks have time to save.
trap : TERM

coordinator=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
# Jobs that share a node need different ports.
export JAX_COORDINATOR_ADDRESS=$coordinator:$((20000 + SLURM_JOB_ID % 10000))
export JAX_NUM_PROCESSES=$SLURM_JOB_NUM_NODES
{platform}

# Some Slurm releases do not pass the CPU count from sbatch to srun.
srun ${{SLURM_CPUS_PER_TASK:+--cpus-per-task=$SLURM_CPUS_PER_TASK}} \\
  --kill-on-bad-exit=0 --wait=600 \\
  bash -c 'JAX_PROCESS_ID=$SLURM_PROCID exec "$@"' task \\
  {command}
code=$?
{requeue}
exit $code
"""

# JAX fails if its only platform does not start. Given a choice, it falls back to the CPU.
_ON_GPUS = "[[ $JAX_PLATFORMS == rocm ]] || export JAX_PLATFORMS=cuda"

_REQUEUE = f"""
case $code in {"|".join(map(str, PREEMPTED_EXIT_CODES))})
  # A cancelled job saves and stops in the same way, and must stay cancelled.
  if [[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T) == RUNNING ]]; then
    scontrol requeue "$SLURM_JOB_ID"
  fi
esac"""


@dataclass(frozen=True)
class SlurmJob:
    command: list[str]
    nodes: int
    gpus_per_node: int
    time: str
    sbatch_options: list[str]

    def __post_init__(self) -> None:
        require_command(self.command)
        if self.nodes < 1 or self.gpus_per_node < 0:
            raise InputError("--nodes must be at least 1, and --gpus-per-node at least 0.")
        if self.nodes > 1:
            require_multi_host_command(self.command, "several nodes")
        # Slurm may signal a minute early, so a shorter job could requeue for ever.
        if seconds_in(self.time) < 120:
            raise InputError(f"--time {self.time} leaves no time to train. Give 2 minutes or more.")
        for option in self.sbatch_options:
            # sbatch would take a bare word for the script to run.
            if not option.startswith("-"):
                raise InputError(
                    f"{option!r} is not an sbatch option. Write each as --sbatch=--partition=gpu."
                )

    @property
    def asks_for_gpus(self) -> bool:
        by_option = re.compile(r"--gpus|-G|--(gres|tres-per-task)=(.*[,/:])?gpu")
        return self.gpus_per_node > 0 or any(map(by_option.match, self.sbatch_options))

    def sbatch_command(self) -> list[str]:
        notice = min(SECONDS_TO_SAVE, seconds_in(self.time) // 4)
        return [
            "sbatch",
            "--parsable",
            "--job-name=roberta-jax",
            f"--nodes={self.nodes}",
            "--ntasks-per-node=1",
            *self._resource_options(),
            f"--time={self.time}",
            # A command that has nothing to save keeps all of its time.
            *([f"--signal=TERM@{notice}"] if can_resume(self.command) else []),
            "--requeue",
            "--open-mode=append",
            *self.sbatch_options,
        ]

    def script(self) -> str:
        return _SCRIPT.format(
            command=shlex.join([sys.executable, "-m", "roberta_jax", *self.command]),
            platform=_ON_GPUS if self.asks_for_gpus else "",
            requeue=_REQUEUE if can_resume(self.command) else "",
        )

    def dry_run(self) -> str:
        script, end = self.script(), "SCRIPT"
        while end in script:
            end += "_"
        return f"{shlex.join(self.sbatch_command())} <<'{end}'\n{script}{end}"

    def submit(self) -> int:
        """Return the job's id."""
        try:
            answer = call(self.sbatch_command(), stdin=self.script())
        except ProgramError as error:
            raise InputError(f"Slurm did not take the job. {error}") from None
        # A site's submission filter may print lines of its own first.
        job_id = re.search(r"^(\d+)(;.*)?$", answer, re.MULTILINE)
        if job_id is None:
            raise ProgramError(f"sbatch gave no job id. It printed: {answer!r}")
        return int(job_id[1])

    def _resource_options(self) -> list[str]:
        if not self.gpus_per_node:
            return []
        gpus = f"--gpus-per-node={self.gpus_per_node}"
        if any(
            option.startswith(("--cpus-", "-c", "--exclusive")) for option in self.sbatch_options
        ):
            return [gpus]
        # Slurm's default of one CPU for the task would starve the input pipeline.
        return [gpus, f"--cpus-per-task={CPUS_PER_GPU * self.gpus_per_node}"]


def seconds_in(time: str) -> int:
    """Read a Slurm time limit."""
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", time):
        raise InputError(
            f"--time {time} is not a Slurm time limit. "
            "Write minutes (90), hours:minutes:seconds (12:00:00) or days-hours (2-0)."
        )
    days, _, clock = time.rpartition("-")
    fields = [int(field) for field in clock.split(":")]
    units = (3600, 60, 1) if days or len(fields) == 3 else (60, 1)
    seconds = sum(field * unit for field, unit in zip(fields, units, strict=False))
    return 86400 * int(days or 0) + seconds
