"""The small network in which the building blocks of the review's 2.2.1 are compared.

Each `@method` function builds one method's pipeline, and its `deviations` list the differences from the cited source. A
control is a baseline method that others are compared with. The review is in Guo's thesis (2017). `Fuse` combines
several classifiers' probabilities.
"""

from sklearn.pipeline import Pipeline

from scene_lib.compose import Fuse, make_pipeline
from scene_lib.methods.registry import method
from scene_lib.networks.blocks.pretraining import PretrainedNetwork
from scene_lib.networks.blocks.small import Cascade, PlainPixels, SmallCNN
from scene_lib.networks.fine_tuning import Augment
from scene_lib.networks.network import Network
from scene_lib.runtime.errors import InputError
from scene_lib.training import Trainer


@method("small-cnn", family="control", cite="guo2017thesis", deviations=("A control, not a published method.",))
def small_cnn(
    size: int = 64,
    width: int = 16,
    epochs: int = 24,
    mlpconv: bool = False,
    pooling: str = "max",
    drop: str = "",
    prelu: bool = False,
    batch_norm: bool = False,
    augment: bool = False,
    decay: float = 0.0,
    pretraining: str = "",
    stages: int = 1,
    members: int = 1,
) -> Pipeline:
    """Train three convolutions and a dense layer from scratch on small images, with an option for each block."""
    if members < 1:
        raise InputError(f"small-cnn: members must be at least 1, not {members}.")
    if pretraining and stages != 1:
        raise InputError(f"small-cnn takes pretraining or stages > 1, not both: got {pretraining=} and {stages=}.")
    head = SmallCNN(width, 8 * width, mlpconv, pooling, drop, prelu, batch_norm, Augment() if augment else None)
    trainer = Trainer(epochs, 2e-3, decay=decay, patience=epochs)

    def build_network(seed: int) -> Network:
        if pretraining:
            return PretrainedNetwork(head, [PlainPixels(size)], trainer, pretraining, seed)
        return Network(head if stages == 1 else Cascade(head, stages), [PlainPixels(size)], trainer, seed=seed)

    ensemble = {f"member{index}": build_network(1000 * index) for index in range(members)}
    return make_pipeline(build_network(0) if members == 1 else Fuse(ensemble))
