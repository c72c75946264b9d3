"""Segment new images with a study's trained networks."""
