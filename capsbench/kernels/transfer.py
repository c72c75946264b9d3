"""Copy to a GPU without waiting for the work that is queued on it."""

import torch
from torch import Tensor


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Only a copy from pinned memory leaves the host free to prepare the next work."""
    if device.type == "cuda" and tensor.is_cpu:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type != "cpu")
