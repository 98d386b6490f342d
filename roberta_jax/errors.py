"""The ways a command ends early."""


class InputError(Exception):
    """A mistake that the user can mend. The message names the cause and the fix."""


class RunError(Exception):
    """A run that started and could not go on. Its finished checkpoints are intact."""


class Preempted(Exception):
    """The run saved a checkpoint and stopped on request; the same command resumes it."""
