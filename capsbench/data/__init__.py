"""Datasets: readers, checks, splits and the simulator."""
