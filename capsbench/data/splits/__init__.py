"""Divide patients into training, validation and test sets, and keep them apart."""
