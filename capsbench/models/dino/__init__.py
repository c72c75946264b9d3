"""A frozen pretrained vision transformer with a small head."""
