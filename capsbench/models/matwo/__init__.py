"""Matwo-CapsNet (Bonheur et al. 2019)."""
