"""Find the images that are near-copies of each other."""
