"""What a caller finds unchanged after we have used torch. The accelerators are stand-ins."""

import io
import signal
from contextlib import nullcontext

import pytest
import torch
from torch import nn

import iclbayes
from iclbayes import InputError
from lightning_models.devices.generators import restored_generators, seed_generators
from lightning_models.devices.torch_settings import torch_settings
from lightning_models.runs import checkpoints
from tests.lightning_models.training import tiny

BACKENDS = torch.backends
OPERATIONS = BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.cudnn.rnn, BACKENDS.mkldnn.matmul
QUICK = {"prompts": 40, "checkpoints": False, "accelerator": "cpu"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    iclbayes.train(tiny.config(), folder := tmp_path_factory.mktemp("run"), max_steps=1)
    return folder


def work(run, tmp_path):
    """Each public function that runs a network, as a call without arguments."""
    own = iclbayes.load_run(run)
    return [
        lambda: iclbayes.train(tiny.config(), tmp_path, max_steps=2),
        lambda: iclbayes.compare(run, **QUICK),
        lambda: iclbayes.probe(run, **QUICK),
        lambda: iclbayes.probe(own.network, own.config.problem, **QUICK),
    ]


def test_work_on_the_cpu_touches_no_other_generator(run, tmp_path, monkeypatch):
    touched = []
    for backend in (torch.cuda, torch.mps, torch.xpu):
        for name in ("manual_seed", "manual_seed_all", "get_rng_state", "set_rng_state"):
            monkeypatch.setattr(backend, name, lambda *_, n=name: touched.append(n), raising=False)
    calls, before = work(run, tmp_path), torch.get_rng_state()
    for call in calls:
        call()
    assert touched == []
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(("kind", "is_in_use"), [("cuda", True), ("cuda", False), ("mps", False)])
def test_a_device_is_seeded_and_then_restored(monkeypatch, kind, is_in_use):
    devices = [torch.device(kind, index) for index in range(2)]
    states, backend = {devices[0]: "first", devices[1]: "second"}, getattr(torch, kind)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: is_in_use)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(backend, "get_rng_state", states.get)
    monkeypatch.setattr(backend, "set_rng_state", lambda state, at: states.update({at: state}))
    monkeypatch.setattr(backend, "manual_seed", lambda seed: states.update({devices[1]: seed}))
    with torch_settings(1) if is_in_use else restored_generators(devices[1:]):
        seed_generators(7, devices[1:])
        assert list(states.values()) == ["first", 7]
    assert list(states.values()) == ["first", "second"]


def precisions():
    """Both of torch's interfaces. The older one refuses to be read after some mixtures."""
    found = [each.fp32_precision for each in OPERATIONS]
    for read in (torch.get_float32_matmul_precision, lambda: BACKENDS.cudnn.allow_tf32):
        try:
            found.append(read())
        except RuntimeError:
            found.append("mixed")
    return found


@pytest.fixture
def _default_precisions():
    yield
    torch.set_float32_matmul_precision("highest")
    BACKENDS.fp32_precision = BACKENDS.cuda.matmul.fp32_precision = "none"
    BACKENDS.mkldnn.matmul.fp32_precision = "none"
    BACKENDS.cudnn.allow_tf32 = True


@pytest.mark.parametrize(
    "choose",
    [
        lambda: None,
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(BACKENDS.cuda.matmul, "allow_tf32", True),
        lambda: setattr(BACKENDS.cudnn, "allow_tf32", False),
        lambda: setattr(BACKENDS, "fp32_precision", "tf32"),
        lambda: setattr(BACKENDS.cudnn.rnn, "fp32_precision", "ieee"),
    ],
)
@pytest.mark.usefixtures("_default_precisions")
def test_float32_is_float32_until_we_return(choose):
    a = torch.randn(64, 512, generator=torch.Generator().manual_seed(0))
    choose()
    before = precisions()
    with torch_settings(1):
        assert precisions() == ["ieee"] * 4 + ["highest", False]
        assert (a @ a.T - a.double() @ a.double().T).abs().max() < 1e-3  # bf16 is off by 0.3.
    assert precisions() == before


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB.\nSee the docs"),
        RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
@pytest.mark.parametrize("place", ["forward", "_apply"])
def test_running_out_of_memory_gives_one_line(run, tmp_path, monkeypatch, error, place):
    def fail(*_, **__):
        raise error

    calls = work(run, tmp_path)
    monkeypatch.setattr(iclbayes.Transformer, place, fail)
    for call, remedy in zip(calls, ["accumulate", *["--accelerator cpu"] * 2], strict=False):
        with pytest.raises(InputError, match=f"^device: out of memory; .*{remedy}.*$"):
            call()


def test_other_errors_are_not_taken_for_a_lack_of_memory():
    with pytest.raises(RuntimeError, match="cannot be multiplied"), torch_settings(1):
        nn.Linear(2, 3)(torch.ones(1, 5))


def test_an_interrupted_checkpoint_is_finished_and_not_taken_for_a_full_disk(tmp_path, monkeypatch):
    class Interrupted(io.FileIO):
        def write(self, data):
            if self.tell():
                signal.raise_signal(signal.SIGINT)
            return super().write(data)

    monkeypatch.setattr(checkpoints, "open", Interrupted, raising=False)
    with pytest.raises(KeyboardInterrupt):
        checkpoints.save_tensors({"state_dict": {}, "global_step": 3}, tmp_path / "last.ckpt")
    assert checkpoints.load_tensors(tmp_path / "last.ckpt")["global_step"] == 3
