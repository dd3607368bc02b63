"""Studies: recorded experiments that vary one factor. They are stored separately from the leaderboard's records.

A record is a result stored as a JSON file. It is stale if its method's parameters or versions have since changed. A
method's control is the baseline that it is compared with: a linear probe on the same backbone. A group is a set of
images that are not independent, such as duplicates or the frames of one room. A card is a method's metadata in the
registry. The global feature is the backbone's feature vector of the whole image. The "quick" version of a dataset is a
subset of each class.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from scene_lib.data.datasets import load_dataset, relabel_indoor_outdoor
from scene_lib.data.scene import Scene
from scene_lib.data.scenes import Scenes
from scene_lib.data.splits import split_scenes
from scene_lib.data.views import Shuffled, Warped, create_sliding_crops
from scene_lib.evaluation.ablations import (
    BLOCK_ABLATIONS,
    LEARNER_ABLATIONS,
    RGB_ABLATIONS,
    RGBD_ABLATIONS,
    list_ablation_models,
    pair_ablation_results,
)
from scene_lib.evaluation.comparison import Comparison, recorded_results
from scene_lib.evaluation.records import RECORDS_DIRECTORY, read_records
from scene_lib.evaluation.result import Result
from scene_lib.evaluation.runs import list_backbones
from scene_lib.evaluation.sweeps import compare, create_concatenated_controls
from scene_lib.features.depth.pictures import ENCODINGS as DEPTH_ENCODINGS
from scene_lib.methods.registry import create_method, get_recipe_defaults, list_methods, method_card
from scene_lib.parts import walk_estimators
from scene_lib.rgbd.streams import MODALITIES
from scene_lib.runtime.errors import InputError

STUDIES_DIRECTORY = RECORDS_DIRECTORY / "studies"
DATASETS = ("scene15", "nyud2")
TRAINING_SIZES = (3, 10, 30)
FUSIONS = (("scores", "sum"), ("features", "product"), ("features", "sum"), ("features", "join"))
PATCH_SIZES = (224, 320, 448, 672)
ENCODINGS = ("mean", "words", "vlad", "fisher", "factors")
PROBABILITY_SPACES = ("simplex", "root", "log")
COMPONENTS, DIMENSIONS = (2, 8, 32, 128), (32, 128)
POOLINGS = ("ordered", "mean", "fisher")
TEST_TRANSFORMS: dict[str, Callable[[Scene], Scene]] = {
    "unchanged": lambda scene: scene,
    "shifted by a quarter": partial(Warped.of, shift=0.25),
    "enlarged 1.5 times": partial(Warped.of, zoom=1.5),
    "turned by 15 degrees": partial(Warped.of, degrees=15),
    "shuffled in 2 by 2 blocks": partial(Shuffled.of, side=2),
    "shuffled in 4 by 4 blocks": partial(Shuffled.of, side=4),
}
WARPS = tuple(TEST_TRANSFORMS)[:4]
# One method per column of the literature review's Table 2.4, with both a pretrained and a randomly initialised CNN.
FAMILIES = ("imagenet-cnn", "small-cnn", "rbm", "sparse-ae", "scspm")
SOURCES, REGION_COUNTS = ("grid", "proposals", "peaks", "detections"), (1, 4, 16, 64)
GRID_CELL_COUNTS = (1, 4, 16)
POSTERIOR_METHODS = ("duca", "mr-cnn", "object-bank", "sfv", "vsad")
DINOV2 = "vit_small_patch14_dinov2"
ALTERNATIVE_BACKBONES = ("mobilenetv3_small_100", "siglip")
# The spatially invariant methods that do not already include the global feature.
LOCAL_ONLY_METHODS = tuple(name for name in list_methods("spatially-invariant") if name != "mop-cnn")
# Each dataset of a study, with the models to run on it.
Runs = Iterator[tuple[Scenes, list[Any]]]


def augment_before_splitting(scenes: Scenes) -> Scenes:
    """Simulate data leakage: treat each image and its `ftotlm-aug` crops as independent images.

    Parameters
    ----------
    scenes : Scenes
        The original dataset.

    Returns
    -------
    Scenes
        The images and crops, without groups or official split, and with the same training fraction.
    """
    augmenter = create_method("ftotlm-aug")[0]
    views = [
        view for scene in scenes for view in (scene, *create_sliding_crops(scene, augmenter.window, augmenter.count))
    ]
    has_official_split = any(scene.split for scene in scenes)
    train_size = len(split_scenes(scenes).train) / len(scenes) if has_official_split else scenes.about.train
    about = replace(
        scenes.about,
        name=f"{scenes.about.name} with leaked crops",
        train=train_size * len(views) // len(scenes) if train_size >= 1 else train_size,
        note="Crops were made before the split, so the test images are not new. This is not a valid result.",
    )
    return Scenes((replace(view, group="", split="") for view in views), about)


def load_training_subset(name: str, train_count: int, test_count: int) -> Scenes:
    """Load a quick subset with a given training size.

    Parameters
    ----------
    name : str
        The dataset name.
    train_count, test_count : int
        The numbers of training and test images per class.

    Returns
    -------
    Scenes
        The subset, to be split at random.
    """
    scenes = load_dataset(name, "quick", train_count + test_count)
    return Scenes((replace(scene, split="") for scene in scenes), replace(scenes.about, train=train_count))


def transform_test_images(scenes: Scenes, change: str) -> Scenes:
    """Fix the first split, and transform its test images only.

    Parameters
    ----------
    scenes : Scenes
        The original dataset.
    change : str
        A key of `TEST_TRANSFORMS`.

    Returns
    -------
    Scenes
        The unchanged training images, followed by the transformed test images.
    """
    train = split_scenes(scenes).train
    test = np.setdiff1d(np.arange(len(scenes)), train)
    test_scenes = (replace(TEST_TRANSFORMS[change](scene), split="test") for scene in scenes[test])
    about = replace(scenes.about, name=f"{scenes.about.name} {change}")
    return Scenes([*(replace(scene, split="train") for scene in scenes[train]), *test_scenes], about)


def _plan_backbones(dataset: str) -> Runs:
    networks = ["mobilenetv3_small_100", "resnet18", "resnet50", "vgg16"]
    probes = [create_method("imagenet-cnn", backbone=backbone) for backbone in networks]
    yield load_dataset(dataset), [*probes, "dinov2-probe", "siglip-probe"]


def _plan_training_size(dataset: str) -> Runs:
    for count in TRAINING_SIZES:
        yield load_training_subset(dataset, count, 30), ["imagenet-cnn", "fine-tuned-cnn"]


def _plan_trainer(dataset: str) -> Runs:
    yield load_dataset(dataset), [create_method("fine-tuned-cnn", strategy="frozen")]


def _plan_layers(dataset: str) -> Runs:
    yield load_dataset(dataset), [create_method("dag-cnn", blocks=blocks) for blocks in (*zip(range(9)), "all")]


def _plan_fusion(dataset: str) -> Runs:
    yield load_dataset(dataset), [create_method("g-ms2f", fusion=fusion, rule=rule) for fusion, rule in FUSIONS]


def _plan_scales(dataset: str) -> Runs:
    models = [
        create_method("scale-specific", scene_scales=(), object_scales=(round(size / 224, 3),), crops=crops)
        for crops in (True, False)
        for size in PATCH_SIZES
    ]
    yield load_dataset(dataset, "quick"), models


def _plan_leakage(dataset: str) -> Runs:
    yield augment_before_splitting(load_dataset(dataset)), ["ftotlm"]


def _create_local_encoding(**overrides: Any) -> Any:
    return create_method("local-encoding", **overrides)


def _plan_encodings(dataset: str) -> Runs:
    models = [
        *(_create_local_encoding(encoding=encoding) for encoding in ENCODINGS),
        _create_local_encoding(source="map"),
        "vsad",
    ]
    models.append(_create_local_encoding(encoding="mean", source="map", sizes=224))
    yield (
        load_dataset(dataset, "quick"),
        [*models, *(create_method("sfv", space=space) for space in PROBABILITY_SPACES)],
    )


def _plan_encoded_layers(dataset: str) -> Runs:
    yield (
        load_dataset(dataset, "quick"),
        [_create_local_encoding(source=f"stage:{stage}", sizes=224) for stage in range(1, 5)],
    )


def _plan_components(dataset: str) -> Runs:
    models = [_create_local_encoding(components=count, dimensions=size) for size in DIMENSIONS for count in COMPONENTS]
    yield load_dataset(dataset, "quick"), models


def _plan_crops(dataset: str) -> Runs:
    models = [
        _create_local_encoding(source=source, sizes=(224, 320), stride=64, components=16)
        for source in ("patches", "crops")
    ]
    enlarged = _create_local_encoding(source="crops", sizes=(392, 560), patch_size=224, stride=112, components=16)
    yield load_dataset(dataset, "quick"), [*models, enlarged]


def _plan_robustness(dataset: str) -> Runs:
    scenes = load_dataset(dataset, "quick")
    models = [
        _create_local_encoding(encoding=encoding, source="map", sizes=224, components=16) for encoding in POOLINGS
    ]
    for change in TEST_TRANSFORMS:
        yield transform_test_images(scenes, change), models


def _plan_global_fusion(dataset: str) -> Runs:
    yield load_dataset(dataset), [create_method(name, with_global=True) for name in LOCAL_ONLY_METHODS]


def _plan_regions(dataset: str) -> Runs:
    models = [
        create_method("region-pooling", source=source, count=count) for source in SOURCES for count in REGION_COUNTS
    ]
    yield load_dataset(dataset), models


def _plan_ablation(study: str, dataset: str) -> Runs:
    if (scenes := load_dataset(dataset)).has_depth or study not in RGBD_ABLATIONS:
        yield scenes, list_ablation_models(study)


def select_training_images(scenes: Scenes) -> Scenes:
    """Select the training images of the first split, for model selection without test data.

    Parameters
    ----------
    scenes : Scenes
        The original dataset.

    Returns
    -------
    Scenes
        The training images, to be split again by group.
    """
    about = replace(scenes.about, name=f"{scenes.about.name} training images", train=0.7)
    return Scenes((replace(scene, split="") for scene in scenes[split_scenes(scenes).train]), about)


def _plan_depth_encodings(dataset: str) -> Runs:
    variants: list[dict[str, Any]] = [{"modalities": "rgb"}]
    variants += [
        {"modalities": modalities, "encoding": name} for name in DEPTH_ENCODINGS for modalities in ("depth", MODALITIES)
    ]
    variants += [{"modalities": modalities, "stages": 1} for modalities in (*MODALITIES, MODALITIES)]
    variants += [
        {"modalities": modalities, "backbone": name}
        for name in ALTERNATIVE_BACKBONES
        for modalities in (*MODALITIES, MODALITIES)
    ]
    if (scenes := load_dataset(dataset)).has_depth:
        yield select_training_images(scenes), [create_method("rgbd-concat", **overrides) for overrides in variants]


def _plan_modalities(dataset: str) -> Runs:
    if (scenes := load_dataset(dataset)).has_depth:
        yield (
            scenes,
            [create_method(name, modalities=modality) for name in list_methods("rgbd") for modality in MODALITIES],
        )


def _plan_indoor_outdoor(dataset: str) -> Runs:
    scenes = load_dataset(dataset, "quick" if dataset == "rooms" else "full")
    grids = ["grid-rgb", "grid-rgbd"][: 1 + scenes.has_depth]
    models = [create_method(name, cells=count) for name in grids for count in GRID_CELL_COUNTS]
    if len(set(scenes.about.indoor.values())) == 2:
        yield (
            relabel_indoor_outdoor(scenes),
            [*models, "colour-texture-svm", "gist-mlp", "hsv-grid-knn", "imagenet-cnn"],
        )


def _plan_dpt(dataset: str) -> Runs:
    """Yield runs on 8 images per class, because DPT-Large takes seconds per image."""
    if len(set((scenes := load_dataset(dataset, "quick", 8)).about.indoor.values())) == 2:
        yield relabel_indoor_outdoor(scenes), ["dpt-de", "gist-mlp", "imagenet-cnn"]


def _plan_family_sizes(dataset: str) -> Runs:
    for count in TRAINING_SIZES:
        yield load_training_subset(dataset, count, 30), list(FAMILIES)


def _plan_family_invariance(dataset: str) -> Runs:
    scenes = load_dataset(dataset, "quick")
    for change in WARPS:
        yield transform_test_images(scenes, change), list(FAMILIES)


def _plan_ten_per_class(dataset: str) -> Runs:
    names = [
        name
        for name in list_methods()
        if not (card := method_card(name)).requires_specific_weights and "depth" not in card.needs
    ]
    yield load_training_subset(dataset, 10, 30), [*names, *create_concatenated_controls(names), "kmeans-patches"]


def list_frozen_feature_methods() -> list[str]:
    """List the RGB methods that can run on DINOv2, which has no classification head.

    Returns
    -------
    list of str
        The methods that use exactly one frozen network, and not its class posteriors.
    """
    cards = (
        card
        for card in map(method_card, list_methods())
        if card.control == "imagenet-cnn" and card.name not in POSTERIOR_METHODS
    )
    models = {card.name: create_method(card.name) for card in cards}
    return [
        name
        for name, model in models.items()
        if list_backbones(model) == ["resnet18"]
        and not any(getattr(part, "tune", None) for part in walk_estimators(model))
    ]


def _plan_dinov2(dataset: str) -> Runs:
    models = [
        create_method(name, **{key: DINOV2 for key in get_recipe_defaults(name) if key.endswith("backbone")})
        for name in list_frozen_feature_methods()
    ]
    yield load_training_subset(dataset, 10, 30), models


# Each study, and the datasets that the book records it on.
STUDIES: dict[str, tuple[Callable[[str], Runs], Sequence[str]]] = {
    "backbones": (_plan_backbones, DATASETS),
    "training-size": (_plan_training_size, ["scene15"]),
    "trainer": (_plan_trainer, DATASETS),
    "layers": (_plan_layers, DATASETS),
    "fusion": (_plan_fusion, DATASETS),
    "scales": (_plan_scales, ["scene15"]),
    "leakage": (_plan_leakage, ["scene15"]),
    "encodings": (_plan_encodings, ["scene15"]),
    "encoded-layers": (_plan_encoded_layers, ["scene15"]),
    "components": (_plan_components, ["scene15"]),
    "crops": (_plan_crops, ["scene15"]),
    "robustness": (_plan_robustness, ["scene15"]),
    "with-global": (_plan_global_fusion, ["nyud2"]),
    "regions": (_plan_regions, DATASETS),
    **{name: (partial(_plan_ablation, name), DATASETS) for name in RGB_ABLATIONS},
    "depth-encodings": (_plan_depth_encodings, ["nyud2"]),
    "modalities": (_plan_modalities, ["nyud2"]),
    **{name: (partial(_plan_ablation, name), ["nyud2"]) for name in RGBD_ABLATIONS},
    "indoor-outdoor": (_plan_indoor_outdoor, ["scene15", "rooms"]),
    "dpt": (_plan_dpt, ["scene15"]),
    **{name: (partial(_plan_ablation, name), ["scene15"]) for name in LEARNER_ABLATIONS | BLOCK_ABLATIONS},
    "family-sizes": (_plan_family_sizes, ["scene15"]),
    "family-invariance": (_plan_family_invariance, ["scene15"]),
    "ten-a-class": (_plan_ten_per_class, ["scene15"]),
    "dinov2": (_plan_dinov2, ["scene15"]),
}


def record_studies(names: Sequence[str], datasets: Sequence[str] | None = None) -> Iterator[Comparison]:
    """Run the missing and stale experiments of studies, and store their records in the package.

    Parameters
    ----------
    names : sequence of str
        Keys of `STUDIES`.
    datasets : sequence of str, optional
        Dataset names. Default: those of each study in the book.

    Yields
    ------
    Comparison
        The results of one study.
    """
    for name in list(map(_validate_study_name, names)):
        plan_runs, default_datasets = STUDIES[name]
        runs = (run for dataset in datasets or default_datasets for run in plan_runs(dataset))
        tables = [compare(models, scenes, out=STUDIES_DIRECTORY / name) for scenes, models in runs]
        yield Comparison(chain(*tables), failures=dict(chain(*(table.failures.items() for table in tables))))


def recorded_study(name: str, dataset: str | None = None) -> Comparison:
    """Read the recorded results of a study.

    Parameters
    ----------
    name : str
        A key of `STUDIES`.
    dataset : str, optional
        A dataset name. Default: all.

    Returns
    -------
    Comparison
        The results, sorted by dataset, image count and title.
    """
    results = read_records(STUDIES_DIRECTORY / _validate_study_name(name), datasets=[dataset] if dataset else None)
    return Comparison(
        sorted(results, key=lambda result: (result.dataset, len(result.labels), result.title)), recorded=True
    )


def read_recorded_ablations(name: str, dataset: str) -> dict[str, tuple[Result, Result]]:
    """Read the recorded results of an ablation study.

    Parameters
    ----------
    name : str
        A key of `ABLATIONS`.
    dataset : str
        A dataset name.

    Returns
    -------
    dict of str to (Result, Result)
        By ablation name, the result with the component and the result without it.
    """
    other_results = *recorded_study("modalities", dataset), *read_records(datasets=[dataset])
    return pair_ablation_results(name, [*recorded_study(name, dataset), *other_results])


def read_recorded_modalities(dataset: str) -> dict[str, tuple[Result, Result, Result]]:
    """Read the recorded results of the RGB-D methods on each modality.

    Parameters
    ----------
    dataset : str
        A dataset name.

    Returns
    -------
    dict of str to (Result, Result, Result)
        By method name, the results on RGB, on depth and on both.
    """
    study, multimodal = recorded_study("modalities", dataset), recorded_results(list_methods("rgbd"), dataset)
    unimodal = {modality: study.where(modalities=(modality,)) for modality in MODALITIES}
    return {
        name: (unimodal["rgb"].where(name)[0], unimodal["depth"].where(name)[0], multimodal[name])
        for name in list_methods("rgbd")
    }


def _validate_study_name(name: str) -> str:
    if name not in STUDIES:
        raise InputError(f"Unknown study {name!r}. The studies are {', '.join(STUDIES)}.")
    return name
