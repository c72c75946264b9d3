"""The Matwo capsule layer: a readable reference, and fused kernels that give the same result.

Capsules are tensors (batch, height, width, types, entries): the pose matrix's entries row by row,
then the appearance matrix's.
"""
