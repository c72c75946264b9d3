"""The fused capsule layer for CUDA, in Triton. docs/gpu-kernel.md describes the design."""
