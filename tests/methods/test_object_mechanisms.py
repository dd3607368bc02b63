"""The defining mechanism of each recipe that selects regions or reasons about detected objects."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import one_hot

import scene_lib as sl
from scene_lib.data.scene import MemoryScene
from scene_lib.parts import Step, walk_estimators
from scene_lib.regions.boxes import Grid, Regions, build_square_boxes
from scene_lib.regions.pooling import RegionFeatures
from scene_lib.regions.proposals import SelectiveSearch


@dataclass(eq=False, repr=False)
class MockDetector(Step):
    """Returns the row of `regions` whose index is the scene's name."""

    regions: Regions
    names_ = ("bed", "car")

    def transform(self, X):
        return Regions(*(field[[int(scene.name) for scene in X]] for field in self.regions))

    def compute_probabilities(self, X):
        regions = self.transform(X)
        return one_hot(regions.labels, 2) * regions.scores[..., None]


def make_two_object_detector(x_positions):
    """Make a detector that finds a bed and a car at `x_positions`, `(images, 2)`."""
    x = torch.tensor(x_positions)
    boxes, scores = build_square_boxes(torch.stack([x, torch.full_like(x, 0.5)], 2), 0.1), torch.ones_like(x)
    return MockDetector(Regions(boxes, scores, torch.arange(2).expand(len(x), 2), scores.bool()))


def list_region_sources(model):
    return [part.source for part in walk_estimators(model) if isinstance(part, RegionFeatures)]


@pytest.mark.mechanism("ws-am", {"join__large__regionfeatures__source": Grid((0.5,))})
@pytest.mark.mechanism("adi-red", {"join__coarse__regionfeatures__source": Grid((0.5,))})
def test_best_region_follows_the_evidence_for_the_class(model):
    labels, corners = np.arange(16) % 2, np.array([[0, 0], [0, 1], [1, 0], [1, 1]]).repeat(4, 0)
    images = np.random.default_rng(0).integers(110, 130, (16, 64, 64, 3), np.uint8)
    for image, label, (left, top) in zip(images, labels, 32 * corners, strict=True):
        image[top : top + 32, left : left + 32] = (255, 0, 0) if label else (0, 0, 255)
    for source in list_region_sources(model):
        centres = source.fit(list(images), labels).transform(list(images)).centres[:, 0]
        assert ((centres > 0.5).numpy() == corners).all(1).mean() >= 0.75


def select_positions(source, heatmap):
    return (source.score_positions(heatmap[None])[0] >= source.threshold).nonzero().tolist()


def make_heatmap():
    """Make a heatmap with an isolated maximum at (1, 1), and a 3 × 3 area of high values that peaks at (5, 5)."""
    heatmap = torch.zeros(8, 8)
    heatmap[4:7, 4:7], heatmap[5, 5], heatmap[1, 1] = 0.7, 0.8, 1
    return heatmap


@pytest.mark.mechanism("ws-am", {"threshold": 0.1})
def test_ws_am_selects_areas_of_high_activation_and_rejects_isolated_maxima(model):
    for source in list_region_sources(model):
        assert select_positions(source, make_heatmap()) == [[4, 5], [5, 4], [5, 5], [5, 6], [6, 5]]


@pytest.mark.mechanism("adi-red", {"coarse": 0}, {"fine": 0})
def test_adi_red_selects_the_local_maxima_above_a_threshold(model):
    for source in list_region_sources(model):
        assert select_positions(source, make_heatmap()) == [[1, 1], [5, 5]]


@pytest.mark.mechanism(
    "hybrid-cnn",
    {"join__mid-level__clusteredregions": RegionFeatures(SelectiveSearch(32), "random:test_resnet", 128)},
)
def test_hybrid_cnn_merges_proposals_into_fewer_regions(model, rooms):
    step = model[0].branches["mid-level"][0]
    assert step.transform(rooms[:1]).gather_batches().mask.sum() < step.source.transform(rooms[:1]).mask.sum()


@pytest.mark.mechanism("soal", {"context": 0}, {"strategy": "random"})
def test_soal_infers_the_scene_from_its_objects_and_queries_the_images_without_any(model, noise):
    labels = torch.arange(60) % 2
    scenes, has_objects = noise(labels.numpy().astype(str)), (torch.arange(60) >= 10)[:, None].expand(60, 8)
    detections = Regions(torch.zeros(60, 8, 4), has_objects.float(), labels[:, None].expand(60, 8), has_objects)
    model.set_params(sceneobjectfield__detector=MockDetector(detections)).fit(scenes[:40])
    assert model.score(scenes[40:]) == 1
    assert set(range(10)) <= set(model[0].asked_)


@pytest.mark.mechanism("sosf-cfa-gaf", {"join__weights": {"objects": 0}}, epochs=1)
def test_sosf_cfa_gaf_distinguishes_object_layouts_in_identical_images(model, rooms):
    detector = make_two_object_detector([[0.2, 0.8], [0.8, 0.2]] * 2)
    scenes = sl.Scenes(MemoryScene(name=str(index), rgb_image=rooms[index // 2].image()) for index in range(4))
    vectors = model[0].set_params(objects__detector=detector).fit_transform(scenes, [0, 0, 1, 1])
    assert (vectors[0] - vectors[1]).norm() > 0.3
    assert (vectors[0] - vectors[2]).norm() > 0.01


@pytest.mark.mechanism(
    "coor",
    {"scene_lib.rgbd.objects.compute_relations": lambda regions, _: 0 * regions.labels.diag_embed()},
    modalities=("rgb",),
)
def test_coor_counts_the_relations_between_objects_and_not_their_positions(model):
    detector = make_two_object_detector([[0.1, 0.4], [0.5, 0.9], [0.4, 0.1], [0.9, 0.5]])
    scenes = sl.Scenes(MemoryScene(name=str(index), rgb_image=Image.new("RGB", (8, 8))) for index in range(4))
    counts = model[0].set_params(objects__detectors=[sl.make_pipeline(detector)])
    vector, shifted, swapped, _ = counts.fit_transform(scenes)
    torch.testing.assert_close(shifted, vector)
    assert (swapped - vector).norm() > 0.3


@pytest.mark.mechanism("lm-cnn", {"ranked": False})
def test_lm_cnn_ranks_a_discriminative_proposal_above_an_uninformative_one(model, noise):
    labels, maps = np.arange(20) % 2, 0.01 * torch.randn(20, 1, 2, 3)
    maps[:, 0] += torch.eye(3)[np.stack([np.full(20, 2), labels], 1)]
    stream = SimpleNamespace(fit=lambda *_: None, transform=lambda X: [maps[[int(scene.name) for scene in X]]])
    proposals = model[0].streams[-1]
    proposals.set_params(sources=[make_two_object_detector([[0.25, 0.75]] * 20)], maps=[stream], clusters=3)
    (packed,) = proposals.fit_transform(noise(labels.astype(str)), labels)
    assert (Regions.from_tensor(packed).centres[:, 0, 0] > 0.5).all()
