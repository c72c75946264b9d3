"""Try a method's model and the user's own code, before anything is trained."""

from collections.abc import Iterator
from dataclasses import replace

from capsbench.config.spec import Setup
from capsbench.models.base import Model
from capsbench.models.custom.settings import Custom
from capsbench.planning.trials import Trial
from capsbench.plugins.finder import Finder
from capsbench.plugins.plugin import CustomLoss, CustomStep, Plugin
from capsbench.training.settings import Loss, Train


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
    if isinstance(loss, CustomStep):
        from capsbench.training.own_code import tried_step

        loss = tried_step(loss, model, classes, setup.train.shape, finder)
    return replace(setup, model=model, loss=loss, **trains)


def frozen_by_rates(train: Train, loss: Loss, model: Model, classes: int) -> int:
    """How many parameters `lr_scale` freezes. This also tries it, and a user's optimiser."""
    if not (train.lr_scale or isinstance(train.optimiser, Plugin)):
        return 0
    from capsbench.training.own_code import try_optimiser

    return try_optimiser(train, loss, model, classes)


def require_small_batches_to_work(model: Model, train: Train, classes: int, frames: int) -> None:
    if isinstance(model, Custom) and train.smallest_batch(frames) == 1:
        from capsbench.models.custom.trying import require_single_frames

        require_single_frames(model, classes, train.shape)


def warnings_about(trial: Trial) -> Iterator[str]:
    """What a user's model might not be trained or read as they expect."""
    if not isinstance(model := trial.model, Custom):
        return
    if model.guessed_output:
        yield (
            f"{model.name} returns several outputs of full size, and output "
            f"{model.guessed_output} is taken as its prediction. To choose another, or to confirm "
            "this one, set the method's key 'output'"
        )
    if "configure_optimizers" in model.unused_hooks and isinstance(trial.train.optimiser, str):
        yield (
            f"{model.name} has configure_optimizers, which capsbench does not call: it trains with "
            f"{trial.train.optimiser}. To train as that method would, name its optimiser under "
            "train, as in 'optimiser: torch.optim:AdamW', and its rates with lr and lr_scale"
        )
    if "training_step" in model.unused_hooks and not isinstance(trial.loss, CustomStep):
        yield (
            f"{model.name} has training_step, which capsbench does not call: it uses the loss "
            f"{trial.loss}. To use yours, call it from a function, and name that under 'step'"
        )
