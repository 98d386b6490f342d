"""Devices of a TPU slice that is not here, which the real compiler can still build for."""

import importlib.util
import os
from typing import Any

import jax
from jax.experimental import topologies

from roberta_jax.devices.accelerators import has_tpu
from roberta_jax.errors import InputError

# libtpu otherwise asks the cloud's metadata service what machine this is.
_STAND_ALONE = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-16",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}


def _stand_alone() -> None:
    if has_tpu():  # Its runtime would take itself for the only host of a made-up slice.
        return
    for name, value in _STAND_ALONE.items():
        os.environ.setdefault(name, value)


def quieten_unused_libtpu() -> None:
    """Unless the user has chosen a platform, JAX tries it even without a TPU, and it complains."""
    if not jax.config.values["jax_platforms"] and importlib.util.find_spec("libtpu"):
        _stand_alone()


def topology_devices(topology: str) -> list[Any]:
    if not importlib.util.find_spec("libtpu"):
        raise InputError("--topology needs the TPU compiler: pip install 'jax[tpu]'.")
    _stand_alone()
    # On a TPU host too, so that this can compile beside a running job.
    os.environ.setdefault("ALLOW_MULTIPLE_LIBTPU_LOAD", "1")
    # These generations have two cores on a chip, which Cloud TPU presents as one device.
    chip = {"chip_config_name": "megacore"} if topology.startswith(("v4", "v5p")) else {}
    try:
        return topologies.get_topology_desc(topology, "tpu", **chip).devices
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"{topology!r} is not a TPU topology such as v4:4x4x4, v5e:16x16 or v6e:8x8: "
            f"{str(error).splitlines()[0]}"
        ) from None
