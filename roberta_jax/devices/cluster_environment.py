"""What the environment says about a cluster. Needs no JAX, so the command line can ask early."""

import contextlib
import ipaddress
from collections.abc import Mapping
from typing import Any

from roberta_jax.errors import InputError

VARIABLES = ("JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID")
LAUNCHER_VARIABLE = "ROBERTA_JAX_CLUSTER"


def describes_cluster(environment: Mapping[str, str]) -> bool:
    return any(map(environment.get, (*VARIABLES, LAUNCHER_VARIABLE)))


def cluster_settings(environment: Mapping[str, str]) -> dict[str, Any] | None:
    missing = [name for name in VARIABLES if not environment.get(name)]
    if len(missing) == len(VARIABLES):
        launcher = environment.get(LAUNCHER_VARIABLE)
        if launcher not in (None, "", "tpu"):
            raise InputError(f"{LAUNCHER_VARIABLE} is {launcher!r}; its only value is 'tpu'.")
        return {} if launcher else None
    if missing:
        raise InputError(f"To join a cluster, also set {' and '.join(missing)}.")
    address, count, index = (environment[name] for name in VARIABLES)
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal()):
        raise InputError(f"{VARIABLES[0]} is {address!r}; it should be HOST:PORT.")
    if not (count.isdecimal() and index.isdecimal() and int(index) < int(count)):
        raise InputError(f"{VARIABLES[2]}={index} must be a number below {VARIABLES[1]}={count}.")
    return {
        "coordinator_address": address,
        "coordinator_bind_address": address if _is_loopback(host) else None,
        "num_processes": int(count),
        "process_id": int(index),
        "cluster_detection_method": "deactivate",
    }


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host == "localhost"
