"""A residual U-Net, which can match another model's size."""
