"""Try a method's model and the user's own code, before anything is trained."""

from dataclasses import replace

from capsbench.config.spec import Setup
from capsbench.models.base import Model
from capsbench.models.custom.settings import Custom
from capsbench.plugins.finder import Finder
from capsbench.plugins.plugin import CustomLoss
from capsbench.training.settings import Train


def tried_setup(setup: Setup, classes: int, finder: Finder) -> Setup:
    """Fit the model to the classes, and try the user's code at every size that it will train at."""
    model, loss, trains = setup.model, setup.loss, {}
    for key in ("train", "source_train", "fine_train"):
        if train := getattr(setup, key):
            model = model.for_data(classes, train.shape)
        if train and (augment := train.augment).custom:
            from capsbench.training.own_code import tried_augment

            custom = tried_augment(augment.custom, classes, train.shape, finder, model.channels)
            trains[key] = replace(train, augment=replace(augment, custom=custom))
    if isinstance(loss, CustomLoss):
        from capsbench.training.own_code import tried_loss

        loss = tried_loss(loss, model, classes, setup.train.shape, finder)
    return replace(setup, model=model, loss=loss, **trains)


def require_small_batches_to_work(model: Model, train: Train, classes: int, frames: int) -> None:
    if isinstance(model, Custom) and train.smallest_batch(frames) == 1:
        from capsbench.models.custom.trying import require_single_frames

        require_single_frames(model, classes, train.shape)
