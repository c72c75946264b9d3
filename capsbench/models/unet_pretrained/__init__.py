"""A U-Net with a pretrained encoder."""
