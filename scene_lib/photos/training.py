"""`train`: fitting a model with calibrated probabilities."""

from dataclasses import replace
from typing import Any

import numpy as np

from scene_lib.classifiers.streaming import MAX_HELD_OUT_ROWS, subsample_uniformly
from scene_lib.classifiers.tuning import calibrate_temperature
from scene_lib.compose import ScenePipeline, check_depth, compute_log_probabilities, make_pipeline
from scene_lib.data.scenes import Scenes
from scene_lib.data.splits import split_scenes, validate_classes
from scene_lib.evaluation.runs import Dataset, as_dataset, as_model, fit_copy, resolve_model_weights
from scene_lib.networks.network import Network
from scene_lib.photos import DEFAULT_METHOD
from scene_lib.photos.held_out import predict_held_out_probabilities

# Further held-out images barely change the estimate of a single temperature.
CALIBRATION_IMAGE_COUNT = 300


def train(dataset: Dataset, method: Any = DEFAULT_METHOD, scheduler: Any = None) -> ScenePipeline:
    """Fit a copy of a method, and calibrate its probabilities.

    The whole method is also fitted with some images held out. Its probabilities for those determine a temperature,
    which changes no predicted class.

    Parameters
    ----------
    dataset : str, path or Scenes
        The labelled images. If they have a split, only the training set is used.
    method : str or estimator
        A method's name, or an estimator.
    scheduler : optional
        A Dask scheduler whose workers extract the frozen features, which depend on no fitted state.

    Returns
    -------
    ScenePipeline
        The fitted model.

    Examples
    --------
    >>> import scene_lib as sl
    >>> scenes = sl.load_dataset("rooms", budget="quick", per_class=2)
    >>> model = sl.train(scenes, "tiny-image")
    >>> model.predict_proba(scenes[:3]).shape == (3, len(scenes.classes))
    True
    """
    model, scenes = as_model(method), select_training_scenes(as_dataset(dataset))
    model = model if isinstance(model, ScenePipeline) else make_pipeline(model)
    check_depth(model, scenes)
    resolve_model_weights(model)
    if scheduler is not None:
        from scene_lib.evaluation.cluster import connect_cluster

        with connect_cluster(scheduler) as cluster:
            cluster.extract_features([model], scenes)
    fitted_model = fit_copy(model, scenes, 0)
    # A network that held images out is already calibrated, and is expensive to refit.
    if not (isinstance(fitted_model[-1], Network) and any(fitted_model[-1].losses_)):
        held_out_indices, probabilities = predict_held_out_probabilities(model, scenes, CALIBRATION_IMAGE_COUNT)
        if (selected := subsample_uniformly(np.arange(len(held_out_indices)), MAX_HELD_OUT_ROWS)).size:
            labels = np.searchsorted(fitted_model.classes_, scenes.labels[held_out_indices[selected]])
            _, fitted_model.temperature = calibrate_temperature(
                compute_log_probabilities(probabilities[selected]), labels
            )
    return fitted_model


def select_training_scenes(scenes: Scenes) -> Scenes:
    """Select the scenes that `train` fits on.

    Parameters
    ----------
    scenes : Scenes
        A labelled dataset.

    Returns
    -------
    Scenes
        The training set if the scenes have a split, otherwise all of them.
    """
    validate_classes(scenes)
    if {scene.split for scene in scenes} not in ({""}, {"train"}):
        scenes = Scenes((replace(scene, split="") for scene in scenes[split_scenes(scenes).train]), scenes.about)
        validate_classes(scenes)
    return scenes
