"""A trained model: its settings, its weights and its preparation, which are stored as one file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from safetensors.torch import load, save

from capsbench.models.base import Model
from capsbench.preparation.preparation import Preparation
from capsbench.store.trials import DESCRIPTION, StoredModel
from capsbench.training.segmenter import Segmenter


@dataclass(frozen=True)
class TrainedModel:
    """Testing in a study, fine-tuning, `predict` and `export` all load a network as this."""

    model: Model
    classes: int
    """With the background."""
    segmenter: Segmenter

    @property
    def preparation(self) -> Preparation:
        return self.segmenter.preparation

    def as_bytes(self, labels: Mapping[str, str]) -> bytes:
        """A safetensors file, with these labels in its metadata."""
        description = {
            "model": self.model.identity,
            "classes": self.classes,
            "precision": self.segmenter.precision,
            "preparation": self.preparation.as_json(),
        }
        tensors = self.segmenter.copy_weights() | dict(self.preparation.normaliser.named_buffers())
        return save(tensors, {**labels, DESCRIPTION: json.dumps(description)})

    @staticmethod
    def load(stored: StoredModel, model: Model, device: torch.device) -> "TrainedModel":
        """`model` is the one that is described there. A user's code is never taken from a store."""
        classes, precision = stored.description["classes"], stored.description["precision"]
        tensors = load(stored.content)
        preparation = Preparation.from_stored(stored.description["preparation"], tensors)
        segmenter = Segmenter(model.without_weights.build(classes), preparation, device, precision)
        segmenter.load_state_dict({k: t for k, t in tensors.items() if k.startswith("network.")})
        return TrainedModel(model, classes, segmenter.eval())
