"""A folder for each model, with its `settings` and its `network`. Only networks import torch."""
