"""Run tasks on Ray's workers."""
