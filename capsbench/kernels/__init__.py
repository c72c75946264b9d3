"""The capsule layer's readable reference, and fused kernels for it and for the residual U-Net.

Capsules are tensors (batch, height, width, types, entries): the pose matrix's entries row by row,
then the appearance matrix's.
"""
