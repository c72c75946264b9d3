"""A U-Net that is built to train quickly."""
