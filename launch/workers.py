"""All of a pod's workers, reached together over ssh."""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roberta_jax.launch.pod import Pod
from roberta_jax.launch.programs import ProgramError, call

LOG_LINES = 2000


@dataclass(frozen=True)
class Workers:
    pod: Pod
    bundle: Path

    def script_command(self, action: str) -> list[str]:
        return self.pod.ssh_command(f"bash {self.bundle.name}/worker.sh {action}")

    def status_command(self) -> list[str]:
        return self._ask_command(f"bash {self.bundle.name}/worker.sh status || echo new")

    def read_command(self, file: str) -> list[str]:
        return self._ask_command(f"tail -n {LOG_LINES} {self.bundle.name}/{file} || true")

    def install(self) -> None:
        call(self.pod.copy_command(self.bundle))
        call(self.script_command("install"))

    def start(self) -> None:
        call(self.script_command("start"))

    def stop(self) -> None:
        call(self.script_command("stop"))

    def states(self) -> dict[str, str]:
        """Each host's `new`, `idle`, `running` or `exited CODE`. Fails unless all answer."""
        answers = _by_host(call(self.status_command()))
        if not answers:
            raise ProgramError("No worker reported its state.")
        return {host: lines[-1] for host, lines in answers.items()}

    def logs(self) -> dict[str, list[str]]:
        return self._read("log")

    def installed_versions(self) -> str:
        return "".join(f"{line}\n" for line in next(iter(self._read("installed.txt").values()), []))

    def result(self) -> Any:
        """Only process 0 prints a JSON object, and it may run on any of the workers."""
        printed = list(self._read("stdout").values())
        for line in (line for lines in printed for line in reversed(lines)):
            with contextlib.suppress(ValueError):
                if isinstance(result := json.loads(line), dict):
                    return result
        return "".join(f"{line}\n" for line in printed[0]) if printed else None

    def _read(self, file: str) -> dict[str, list[str]]:
        return _by_host(call(self.read_command(file)))

    def _ask_command(self, shell_line: str) -> list[str]:
        # All workers write to one stream, so each line goes out whole and names its host.
        label = """awk -v host="$(hostname)" '{print "@" host " " $0; fflush()}'"""
        return self.pod.ssh_command(f"({shell_line}) 2>/dev/null | {label}")


def _by_host(output: str) -> dict[str, list[str]]:
    lines: dict[str, list[str]] = {}
    for line in output.split("\n"):
        if line.startswith("@"):
            host, _, text = line[1:].partition(" ")
            lines.setdefault(host, []).append(text)
    return dict(sorted(lines.items()))
