"""Every test runs offline, on the CPU in float32, with its own data directory and, by default, its own cache."""

import os
import shutil
import sys
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from scene_lib import cli
from scene_lib.data.rendered import create_rendered_scenes
from scene_lib.data.scene import MemoryScene
from scene_lib.data.scenes import DatasetMetadata, Scenes
from scene_lib.networks.head import Targets
from scene_lib.runtime import settings
from scene_lib.runtime.devices import create_generator, seed_global_generators
from scene_lib.training import Group, Trainer

SHARED = Path(__file__).parents[2] / "shared"


def _build_environment(directory):
    return {
        "SCENE_LIB_CACHE": str(directory / "cache"),
        "SCENE_LIB_DATA": str(directory / "data"),
        "SCENE_LIB_OFFLINE": "1",
        "SCENE_LIB_DEVICE": "cpu",
        "SCENE_LIB_PRECISION": "float32",
        "SCENE_LIB_CACHE_GB": "",
    }


@pytest.fixture(scope="session", autouse=True)
def _isolate_session(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in _build_environment(tmp_path_factory.mktemp("session")).items():
            patch.setenv(name, value)
        yield


@pytest.fixture(autouse=True)
def _isolate_test(tmp_path_factory, monkeypatch):
    for name, value in _build_environment(tmp_path_factory.mktemp("test")).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def common_cache(_isolate_test, tmp_path_factory, monkeypatch):
    """Use one feature cache for all tests that request this fixture. `common_cache(name)` switches to a named one."""

    def use_cache(name):
        monkeypatch.setenv("SCENE_LIB_CACHE", str(tmp_path_factory.getbasetemp() / f"cache-{name}"))

    use_cache("common")
    return use_cache


@pytest.fixture
def one_thread():
    """Run torch on one thread, because a torch function mode applies to its own thread only."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture
def shared():
    """The directory of benchmark images and reference outputs, which cannot be redistributed."""
    if not SHARED.is_dir():
        fail_or_skip = pytest.fail if os.environ.get("SCENE_LIB_REQUIRE_SHARED") == "1" else pytest.skip
        fail_or_skip("needs the benchmark images and reference outputs in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def rooms():
    """Three rendered classes, twelve small images each, with depth."""
    scenes = [scene for scene in create_rendered_scenes(12, (48, 64)) if scene.label in ("bedroom", "forest", "street")]
    return Scenes(scenes, DatasetMetadata("rooms", train=0.5, rendered=True))


@pytest.fixture(scope="session")
def noise():
    """`noise(labels, groups)` returns scenes of distinct random pixels."""

    def make_noise_scenes(labels, groups=None, train=0.7, seed=0):
        rng = np.random.default_rng(seed)
        images = [Image.fromarray(rng.integers(0, 256, (8, 8, 3), dtype=np.uint8)) for _ in labels]
        rows = enumerate(zip(labels, groups or [""] * len(labels), images, strict=True))
        items = [
            MemoryScene(name=str(index), label=label, group=group, rgb_image=image)
            for index, (label, group, image) in rows
        ]
        return Scenes(items, DatasetMetadata(train=train))

    return make_noise_scenes


class TinyCheckpoint:
    """A small random model, saved by transformers in the published format."""

    def __init__(self, directory, name, build):
        self.directory, self.name, self.build = directory, name, build

    @cached_property
    def model(self):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            model = self.build(self.directory)
            for parameter in model.parameters():
                parameter.data += 0.1 * torch.randn_like(parameter)
        model.save_pretrained(self.directory)
        return model.eval()

    def install(self):
        """Copy the checkpoint to the directory of manually supplied weights, and return its name."""
        assert self.model
        target = settings.get_data_directory() / "weights" / self.name.rpartition("/")[2]
        shutil.copytree(self.directory, target, dirs_exist_ok=True)
        return self.name


def _build_siglip(directory):
    from sentencepiece import SentencePieceTrainer
    from transformers import SiglipConfig, SiglipModel

    words = "a photo of the scene bedroom forest street living room kitchen quickly jumps over wax"
    options = {"vocab_size": 32, "bos_id": -1, "eos_id": 1, "unk_id": 2, "pad_id": 0, "minloglevel": 2}
    SentencePieceTrainer.train(sentence_iterator=iter([words]), model_prefix=directory / "spiece", **options)
    tower = {"hidden_size": 16, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = {"vocab_size": 32, "max_position_embeddings": 48, "projection_size": 16}
    return SiglipModel(SiglipConfig(text_config=tower | text, vision_config=tower | {"image_size": 64}))


def _build_detr(_directory):
    from transformers import DetrConfig, DetrForObjectDetection, TimmBackboneConfig

    trunk = TimmBackboneConfig(backbone="test_resnet", out_indices=[1, 2, 3, 4], use_pretrained_backbone=False)
    sizes = {"layers": 1, "ffn_dim": 16, "attention_heads": 2}
    stack_sizes = {f"{stack}_{key}": value for stack in ("encoder", "decoder") for key, value in sizes.items()}
    labels = dict(enumerate(["bed", "car", "tree"]))
    config = DetrConfig(backbone_config=trunk, d_model=16, num_queries=12, id2label=labels, **stack_sizes)
    model = DetrForObjectDetection(config)
    # Larger weights make the queries differ, and give some of them confident detections.
    model.model.query_position_embeddings.weight.data *= 200
    model.class_labels_classifier.weight.data *= 40
    return model


def _build_segformer(directory):
    from transformers import SegformerConfig, SegformerForSemanticSegmentation, SegformerImageProcessor

    SegformerImageProcessor(size={"height": 64, "width": 64}).save_pretrained(directory)
    stages = {"depths": [1] * 4, "hidden_sizes": [8] * 4, "num_attention_heads": [1] * 4, "decoder_hidden_size": 8}
    labels = dict(enumerate(["wall", "sky", "floor", "tree", "bed"]))
    return SegformerForSemanticSegmentation(SegformerConfig(id2label=labels, **stages))


def _build_dpt(class_name, directory):
    import transformers

    transformers.DPTImageProcessor(size={"height": 64, "width": 64}).save_pretrained(directory)
    tower = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 16}
    neck = {"backbone_out_indices": [0, 1, 2, 3], "neck_hidden_sizes": [4, 4, 8, 8], "fusion_hidden_size": 8}
    return getattr(transformers, class_name)(transformers.DPTConfig(image_size=64, **tower, **neck))


@pytest.fixture(scope="session")
def dpts(tmp_path_factory):
    """A DPT for depth, and one for segmentation."""
    class_names = {"depth": "DPTForDepthEstimation", "ade": "DPTForSemanticSegmentation"}
    return [
        TinyCheckpoint(tmp_path_factory.mktemp("dpt"), f"dpt:owner/dpt-{name}", partial(_build_dpt, class_name))
        for name, class_name in class_names.items()
    ]


@pytest.fixture(scope="session")
def siglip(tmp_path_factory):
    return TinyCheckpoint(tmp_path_factory.mktemp("siglip"), "siglip-tiny", _build_siglip)


@pytest.fixture(scope="session")
def detr(tmp_path_factory):
    return TinyCheckpoint(tmp_path_factory.mktemp("detr"), "detr-tiny", _build_detr)


@pytest.fixture(scope="session")
def segmenter(tmp_path_factory):
    return TinyCheckpoint(tmp_path_factory.mktemp("segformer"), "segmenter:owner/segformer-tiny", _build_segformer)


@pytest.fixture
def photos(tmp_path, rooms):
    """The same rendered scenes as image files, with one directory per class."""
    for scene in rooms:
        path = tmp_path / "photos" / f"{scene.name}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        scene.image().save(path)
    return tmp_path / "photos"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """`run(*arguments)` returns the command's exit status, standard output and standard error."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["scene-lib", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return exit.value.code, *capsys.readouterr()

    return run_command


@pytest.fixture
def trained():
    """`trained(head, inputs, labels)` returns the head's modules, trained on tensors."""
    return _train_head


@pytest.fixture
def learns():
    """`learns(head, draw)` trains `head` on one sample from `draw()`, and returns its accuracy on another."""

    def measure_accuracy(head, draw, **options):
        net, (inputs, labels) = _train_head(head, *draw(), **options), draw()
        return (head.scores(net, inputs).argmax(1) == labels).float().mean().item()

    return measure_accuracy


def _train_head(head, inputs, labels, teacher=(), epochs=12, rate=0.03):
    with seed_global_generators(0):
        net = head.layers([tensor.shape[1:] for tensor in (*inputs, *teacher)], int(labels.max()) + 1)

    def compute_loss(rows):
        targets = Targets(labels[rows], torch.ones(len(rows)), [tensor[rows] for tensor in teacher])
        return head.loss(net, [tensor[rows] for tensor in inputs], targets)

    for part in head.rounds(net, lambda: iter([inputs])):
        Trainer(epochs, rate, steps=4).train(
            net, compute_loss, len(labels), create_generator(0), [Group(list(part.parameters()))]
        )
    return net
