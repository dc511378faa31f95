"""Moving tensors between PyTorch and JAX. Without a GPU, mocks stand in for CUDA."""

import os
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest
from numpy.testing import assert_allclose

import cpax

torch = pytest.importorskip("torch")
exchange = pytest.importorskip("cpax._torch.exchange")
pytestmark = pytest.mark.torch

DEVICE = "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"


def test_only_misaligned_tensors_are_copied(monkeypatch):
    """On the CPU, bfloat16 is the type that goes through JAX's DLPack import."""
    monkeypatch.setattr(jax.dlpack, "from_dlpack", lambda tensor: tensor)
    tensor = torch.arange(108, dtype=torch.bfloat16, device=DEVICE).reshape(4, 9, 3)
    assert exchange.to_jax(tensor).data_ptr() == tensor.data_ptr()
    imported = exchange.to_jax(tensor[1:])
    assert imported.data_ptr() % 16 == 0
    assert torch.equal(imported, tensor[1:])


def test_slices_and_gradients_through_cat_are_accepted():
    tensor = torch.arange(108.0, device=DEVICE).reshape(4, 9, 3).requires_grad_()
    squares = cpax.torch.wrap(jnp.square)(tensor[1:])
    torch.cat([tensor[:1], squares]).square().sum().backward()
    torch.testing.assert_close(tensor.grad, torch.cat([2 * tensor[:1], 4 * tensor[1:] ** 3]))


def test_gpu_results_are_copied_before_jax_releases_them(monkeypatch):
    waits, array = [], jnp.arange(4.0)
    stream = SimpleNamespace(synchronize=lambda: waits.append(True))
    if DEVICE == "cpu":
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _: stream)
    (tensor,) = exchange.to_torch([array], torch.device("cuda"))
    assert tensor.tolist() == [0, 1, 2, 3]
    assert tensor.data_ptr() != array.unsafe_buffer_pointer()
    assert waits or DEVICE == "cuda"


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_result_outlives_queued_kernels():
    add = cpax.torch.wrap(jnp.add)
    zeros = torch.zeros(2**22, device=DEVICE)
    result = add(zeros, 1.0)
    jnp.full(2**22, 7.0).block_until_ready()
    torch.cuda._sleep(10**9)
    total = result.sum()
    del result
    jax.block_until_ready([jnp.full(2**22, 7.0) for _ in range(4)])
    assert total.item() == 2**22


def test_gpus_are_found_by_hardware_id(monkeypatch):
    visible = SimpleNamespace(local_hardware_id=3)
    monkeypatch.setattr(jax, "local_devices", lambda backend: [visible])
    find_device = exchange.jax_device.__wrapped__
    assert find_device(torch.device("cuda:3")) is visible
    with pytest.raises(RuntimeError, match=r"cuda:0, but JAX sees only the GPUs \[3\]"):
        find_device(torch.device("cuda:0"))


class CompletedShapes(torch.utils.data.Dataset):
    def __init__(self, model):
        self.model = cpax.torch.ShapeModel(model)

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return self.model.complete(self.model.mean)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_worker_raises_an_error_that_names_spawn(faces):
    dataset = CompletedShapes(cpax.fit_model(faces[..., :2], num_modes=2))
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
    with pytest.raises(RuntimeError, match='multiprocessing_context="spawn"'):
        list(torch.utils.data.DataLoader(dataset, **options))
    assert_allclose(dataset[0], dataset.model.mean)
