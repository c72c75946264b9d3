"""One training loop for every model and device. `settings` imports without torch."""
