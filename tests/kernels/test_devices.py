"""What a machine is told when its GPU cannot be used. The GPU and its driver are stand-ins."""

import sysconfig

import pytest
import torch

from capsbench.errors import InputError
from capsbench.kernels import devices, reference, selfcheck
from capsbench.kernels.spec import LayerSpec


def failing(words):
    def fail():
        raise RuntimeError(words)

    return fail


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Makes nvidia-smi the only program there is, and has it list a card."""

    def install(card, torch_says=None, triton_says=None):
        (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{card}'\n")
        tool.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        for name in ("CC", "CUDA_VISIBLE_DEVICES", devices.FAKE_GPUS):
            monkeypatch.delenv(name, raising=False)
        for name, words in (("torch", torch_says), ("triton", triton_says)):
            monkeypatch.setattr(devices, f"_run_{name}_kernel", failing(words) if words else list)

    return install


@pytest.mark.parametrize(
    ("card", "remedy"),
    [
        (
            "NVIDIA A100, 535.104.05, 8.0",
            "+cu126 --index-url https://download.pytorch.org/whl/cu126",
        ),
        ("Tesla V100, 580.65.06, 7.0", "+cu126 --index-url"),
        ("NVIDIA H100, 580.65.06, 9.0", "+cu130 --index-url"),
        ("NVIDIA B200, 570.86.15, 10.0", "install NVIDIA's driver 580 or later"),
        ("Tesla T4, 515.43.04, 7.5", "install NVIDIA's driver 580 or later"),
        ("Tesla K80, 470.57.02, 3.7", "choose a build at"),
    ],
)
def test_a_gpu_that_torch_cannot_use_stops_with_the_build_to_install(machine, card, remedy):
    machine(card, torch_says="no kernel image is available\nmore")
    with pytest.raises(InputError) as refusal:
        devices.proven_device(needs_triton=False)
    for words in ("no kernel image is available)", card.partition(",")[0], remedy, "--gpus 0"):
        assert words in str(refusal.value)


def test_a_driver_that_is_mounted_but_not_found_needs_no_install(machine, tmp_path, monkeypatch):
    machine("", torch_says="Found no NVIDIA driver on your system")
    monkeypatch.setattr(devices, "MOUNTED_DRIVER", tmp_path)
    assert "install NVIDIA's driver" in devices.gpu_fault(needs_triton=False)
    (tmp_path / "lib64").mkdir()
    (tmp_path / "lib64/libcuda.so.1").touch()
    assert f"add {tmp_path}/lib64 to LD_LIBRARY_PATH" in devices.gpu_fault(needs_triton=False)


def test_a_working_busy_or_hidden_gpu_is_no_fault(machine, monkeypatch):
    for says in (None, "CUDA error: out of memory"):
        machine("NVIDIA H100, 580.65.06, 9.0", torch_says=says)
        assert devices.proven_device(needs_triton=True).type == "cuda"
        machine("NVIDIA H100, 580.65.06, 9.0", triton_says=says)
        assert devices.proven_device(needs_triton=True).type == "cuda"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.proven_device(needs_triton=True).type == "cpu"


def test_what_triton_lacks_is_named_if_a_model_needs_it(machine, tmp_path, monkeypatch):
    pytest.importorskip("triton")
    machine("NVIDIA H100, 580.65.06, 9.0", triton_says="returned non-zero exit status 1")
    assert devices.gpu_fault(needs_triton=False) is None
    assert "no C compiler; run `apt install gcc" in devices.gpu_fault(needs_triton=True)
    monkeypatch.setenv("CC", "/bin/sh")
    monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path))
    assert "no Python.h; run `apt install python3." in devices.gpu_fault(needs_triton=True)
    (tmp_path / "Python.h").touch()
    assert "non-zero exit status 1; run `capsbench bench gpu`" in devices.gpu_fault(True)


def precisions():
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    return [each.fp32_precision for each in (cuda.matmul, cudnn.conv)]


@pytest.mark.parametrize(("switch", "value"), [("allow_tf32", True), ("fp32_precision", "tf32")])
def test_the_kernels_check_sets_its_own_precision(switch, value):
    seen = []

    def layer(*operands):
        seen.append((*precisions(), torch.backends.cuda.matmul.allow_tf32))
        return reference.primary_layer(*operands)

    setattr(torch.backends.cuda.matmul, switch, value)
    try:
        with torch.autocast("cpu", torch.bfloat16):
            error = selfcheck.primary_error(layer, LayerSpec(), torch.device("cpu"))
        assert precisions() == ["tf32", "tf32"]
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
    assert seen == [("ieee", "ieee", False)] and error < 1e-6
