"""Do the devices reach each other, and do their attention kernels compute the right thing?"""

import functools
from typing import Any

import jax
import numpy as np
from jax.sharding import PartitionSpec
from jaxtyping import Array
from numpy.typing import NDArray

from roberta_jax.checks.verdict import Verdict
from roberta_jax.devices.kernel_trial import Workload, try_kernels
from roberta_jax.devices.sharding import Devices
from roberta_jax.model.compute import AttentionBackend
from roberta_jax.wording import counted

VALUES_PER_DEVICE = 2**16


def check_collective(devices: Devices) -> Verdict:
    """Sum along each axis of the mesh and over all of it. The figure counts wrong values."""
    mesh, wrong = devices.mesh, {}
    factors = np.arange(1, mesh.size + 1, dtype=np.uint32).reshape(*mesh.axis_sizes, 1)
    pattern = np.arange(VALUES_PER_DEVICE, dtype=np.uint32)
    names = mesh.axis_names

    def part(index: Any) -> NDArray:
        return factors[index[:-1]] * pattern

    shape = (*mesh.axis_sizes, VALUES_PER_DEVICE)
    values = jax.make_array_from_callback(shape, devices.sharding(*names), part)
    for axes in (*((name,) for name in names), names):
        sums = factors.sum(tuple(map(names.index, axes)), np.uint32, keepdims=True)
        expected = np.broadcast_to(sums, factors.shape)
        for shard in _sum_along(axes, values, devices).addressable_shards:
            if count := np.sum(np.asarray(shard.data) != expected[shard.index[:-1]] * pattern):
                wrong[f"{shard.device} along {' and '.join(axes)}"] = int(count)
    if wrong:
        return Verdict(False, sum(wrong.values()), f"A sum is wrong on {next(iter(wrong))}.")
    return Verdict(True, 0, f"Sums over {counted(mesh.size, 'device')} are exact.")


def _sum_along(axes: tuple[str, ...], values: Array, devices: Devices) -> Array:
    everywhere = PartitionSpec(*devices.mesh.axis_names)
    add = functools.partial(jax.lax.psum, axis_name=axes)
    sharded = jax.shard_map(add, mesh=devices.mesh, in_specs=everywhere, out_specs=everywhere)
    return jax.jit(sharded)(values)


def check_kernel(kernel: AttentionBackend, work: Workload, devices: Devices) -> Verdict:
    """The figure is the largest relative error in a token's result or gradients."""
    trial = try_kernels([kernel], work, devices.mesh.local_devices)[kernel]
    if trial.fault:
        return Verdict(False, trial.error, f"The kernel {trial.fault}. A run would not use it.")
    speed = f"at {trial.speedup:.2f}x its speed" if trial.speedup else "in the interpreter"
    return Verdict(
        True,
        trial.error,
        f"With dropout {work.dropout:g}, results and gradients are within {trial.error:.1%} of "
        f"the reference's, {speed}.",
    )
