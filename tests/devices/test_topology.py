import dataclasses

import numpy as np
import pytest

from roberta_jax import InputError
from roberta_jax.devices import cluster
from roberta_jax.devices.sharding import Devices
from tests.stand_ins import gpus, tpus

FLAT = "1x1 2x2 2x4 4x4 4x8 8x8 8x16 16x16".split()
CUBOIDS = "2x2x1 2x2x2 2x2x4 2x4x4 4x4x4 4x4x8 4x4x12 4x4x28".split()
TOPOLOGIES = [
    *(f"{generation}:{size}" for generation in ("v5e", "v6e") for size in FLAT),
    *(f"{generation}:{size}" for generation in ("v4", "v5p") for size in CUBOIDS),
    *("v2:2x2", "v3:2x2", "v3:4x4"),
]


def divisors(number):
    return [part for part in range(1, number + 1) if number % part == 0]


def every_mesh(devices):
    for tensor in divisors(len(devices)):
        for fsdp in divisors(len(devices) // tensor):
            mesh = Devices.arrange(fsdp, tensor, devices).mesh
            data = len(devices) // (fsdp * tensor)
            assert dict(mesh.shape) == {"data": data, "fsdp": fsdp, "tensor": tensor}
            assert set(mesh.devices.flat) == set(devices)
            yield mesh.devices


def assert_only_what_must_crosses_slices(grid, slice_size):
    slices, (_, fsdp, tensor) = np.vectorize(lambda x: x.slice_index)(grid), grid.shape
    if slice_size % tensor == 0:
        assert (slices == slices[:, :, :1]).all()
    if slice_size % (fsdp * tensor) == 0:
        assert (slices == slices[:, :1, :1]).all()


@pytest.mark.parametrize(
    ("hosts", "each"), [(1, 8), (2, 8), (4, 8), (32, 8), (3, 4), (4, 6), (2, 1)]
)
def test_gpu_hosts_get_every_mesh_with_fsdp_and_tensor_inside_a_host(hosts, each):
    for grid in every_mesh(gpus(*[each] * hosts)):
        assert_only_what_must_crosses_slices(grid, each)


def test_hosts_with_unequal_numbers_of_gpus_are_refused_by_name():
    with pytest.raises(InputError, match="process 1 has 7 and process 0 has 8"):
        cluster._check_hosts_are_alike(gpus(8, 7, 8))


def test_racks_of_unequal_size_get_every_mesh():
    """Hosts that NVLink joins share a slice."""
    racks = [dataclasses.replace(x, slice_index=x.process_index // 2) for x in gpus(4, 4, 4)]
    for grid in every_mesh(racks):
        assert_only_what_must_crosses_slices(grid, 4)


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_a_tpu_slice_gets_every_mesh(topology):
    for grid in every_mesh(tpus(topology)):
        if grid.shape[2] == 2:
            places = np.array([[device.coords for device in pair] for pair in grid.reshape(-1, 2)])
            assert np.abs(places[:, 0] - places[:, 1]).sum(axis=1).max() <= 1


def test_only_the_data_axis_crosses_tpu_slices():
    for grid in every_mesh(tpus("v5e:4x4", slices=2)):
        assert_only_what_must_crosses_slices(grid, 16)
