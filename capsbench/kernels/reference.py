"""The capsule layer in plain PyTorch: the definition that every fused kernel must match."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from capsbench.kernels.spec import COLUMN_EPSILON, SQUASH_EPSILON, LayerSpec, Weights


def squash(entries: Tensor) -> Tensor:
    squared_norm = entries.square().sum(-1, keepdim=True)
    return entries * (squared_norm / (1 + squared_norm) / (squared_norm + SQUASH_EPSILON).sqrt())


def psquash(entries: Tensor) -> Tensor:
    return entries / (entries.abs().amax(-1, keepdim=True) + SQUASH_EPSILON)


def unit_columns(matrices: Tensor) -> Tensor:
    return matrices * (matrices.square().sum(-2, keepdim=True) + COLUMN_EPSILON).rsqrt()


def class_scores(pose: Tensor, appearance: Tensor) -> Tensor:
    return pose.norm(dim=-1, keepdim=True) * appearance.norm(dim=-1, keepdim=True)


def capsule_layer(sources: Sequence[Tensor], weights: Weights[Tensor], spec: LayerSpec) -> Tensor:
    """Map child capsules, given as one or more tensors to join by type, to their parents."""
    filtered = filter_windows(torch.cat(list(sources), 3), weights.window, spec)
    pose, appearance = route(*cast_votes(filtered, weights, spec), spec)
    if spec.scores:
        return class_scores(pose, appearance)
    return torch.cat([pose, appearance], -1)


def filter_windows(children: Tensor, windows: Tensor, spec: LayerSpec) -> Tensor:
    """Filter all entries with each pair's window: (batch, y, x, children, parents, entries)."""
    batch, _, _, types, entries = children.shape
    planes = children.permute(0, 4, 3, 1, 2).flatten(0, 1)
    if spec.resample == "up":
        planes = F.conv_transpose2d(planes, windows, None, spec.stride, spec.padding, groups=types)
    else:
        windows = windows.flatten(0, 1)[:, None]
        planes = F.conv2d(planes, windows, None, spec.stride, spec.padding, groups=types)
    return planes.reshape(batch, entries, types, -1, *planes.shape[2:]).permute(0, 4, 5, 2, 3, 1)


def cast_votes(
    filtered: Tensor, weights: Weights[Tensor], spec: LayerSpec
) -> tuple[Tensor, Tensor]:
    pose = filtered[..., spec.pose].unflatten(-1, spec.pair_shapes.pose)
    appearance = filtered[..., spec.appearance].unflatten(-1, spec.pair_shapes.appearance)

    height, width = filtered.shape[1:3]
    coordinates = filtered.new_zeros(height, width, 1, 1, *spec.pair_shapes.pose)
    coordinates[..., 0, -1] = torch.arange(width, device=pose.device).view(-1, 1, 1) / width
    coordinates[..., 1, -1] = torch.arange(height, device=pose.device).view(-1, 1, 1, 1) / height

    if spec.scales_pose:
        pose = unit_columns(pose)
    if spec.pose_treatment == "scale_coordinates":
        pose = pose + coordinates
    pose_votes = transform(pose, weights.pose)
    if spec.pose_treatment == "original":
        pose_votes = pose_votes + (pose @ coordinates.mT).flatten(-2)
    return pose_votes, transform(appearance + weights.bias[..., None, None], weights.appearance)


def transform(matrices: Tensor, by_pair: Tensor) -> Tensor:
    return torch.einsum("nyxijrk,ijkc->nyxijrc", matrices, by_pair).flatten(-2)


def route(pose_votes: Tensor, appearance_votes: Tensor, spec: LayerSpec) -> tuple[Tensor, Tensor]:
    """Return each parent's pose and appearance, from votes (..., children, parents, entries)."""

    def weighted_sum(votes: Tensor, logits: Tensor) -> Tensor:
        coupling = logits.sigmoid() if spec.routing == "dual" else logits.softmax(-2)
        return (coupling * votes).sum(-3, keepdim=True)

    def agreement(votes: Tensor, parents: Tensor) -> Tensor:
        return (votes * parents).sum(-1, keepdim=True)

    logits = torch.zeros_like(pose_votes[..., :1])
    for _ in range(spec.iterations - 1):
        if spec.routing == "dual":
            pose = psquash(weighted_sum(pose_votes, logits))
            appearance = squash(weighted_sum(appearance_votes, logits))
            logits = logits + agreement(pose_votes, pose) * agreement(appearance_votes, appearance)
        else:
            joined = torch.cat([pose_votes, appearance_votes], -1)
            logits = logits + agreement(joined, squash(weighted_sum(joined, logits)))
    pose = psquash(weighted_sum(pose_votes, logits))
    appearance = squash(weighted_sum(appearance_votes, logits))
    return pose.squeeze(-3), appearance.squeeze(-3)


def primary_layer(
    images: Tensor, filters: Tensor, biases: Tensor, matrices: Tensor, spec: LayerSpec
) -> Tensor:
    """Make capsules of identity pose from images (batch, channels, height, width)."""
    features = F.conv2d(images, filters, biases, padding="same").relu()
    appearance = features.permute(0, 2, 3, 1).unflatten(-1, matrices.shape)
    appearance = squash(torch.einsum("nyxtrk,tkc->nyxtrc", appearance, matrices).flatten(-2))
    return with_identity_pose(appearance, spec)


def with_identity_pose(appearance: Tensor, spec: LayerSpec) -> Tensor:
    pose = torch.eye(spec.pose_size, device=appearance.device).flatten()
    return torch.cat([pose.expand(*appearance.shape[:-1], -1), appearance], -1)
