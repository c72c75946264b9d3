"""nnU-Net's network (Isensee et al. 2021)."""
