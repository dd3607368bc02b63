"""The Places loaders, on random networks saved in the published formats."""

import hashlib
import io
import pickle
import re
import struct
from collections import OrderedDict
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from timm.models.vgg import VGG
from torch.nn import functional

import scene_lib as sl
from scene_lib.data import transfer
from scene_lib.features.backbone import GlobalFeature
from scene_lib.features.weights import find_weights, places
from scene_lib.runtime import settings

PIXELS = np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8)


@pytest.fixture
def weights_directory():
    (settings.get_data_directory() / "weights").mkdir(parents=True)
    return settings.get_data_directory() / "weights"


def compute_logits(backbone, pixels=PIXELS):
    return GlobalFeature(backbone, ["logits"], size=len(pixels)).transform([Image.fromarray(pixels)])


class Python2Pickler(pickle._Pickler):
    """Writes as torch 0.2 did on Python 2: byte strings, CUDA storages, and ordered dictionaries as lists of pairs."""

    dispatch: ClassVar = pickle._Pickler.dispatch | {
        str: lambda self, text: self.write(pickle.SHORT_BINSTRING + bytes([len(text)]) + text.encode())
    }

    def persistent_id(self, value):
        if isinstance(value, np.ndarray):
            return "storage", torch.cuda.FloatStorage, str(id(value)), "cuda:0", value.size, None
        return None

    def reducer_override(self, value):
        if isinstance(value, OrderedDict):
            return OrderedDict, ([list(item) for item in value.items()],)
        if isinstance(value, torch.Tensor):
            self.arrays.append(value.numpy())
            return torch._utils._rebuild_tensor, (self.arrays[-1], 0, tuple(value.shape), value.stride())
        return NotImplemented


def serialise_checkpoint(network):
    state = OrderedDict(
        ("module." + re.sub(r"(denselayer\d+\.[a-z]+)([12])", r"\1.\2", key), value)
        for key, value in network.state_dict().items()
        if "num_batches_tracked" not in key
    )
    file = io.BytesIO()
    pickler = Python2Pickler(file, 2)
    pickler.arrays = []
    header = torch.serialization.MAGIC_NUMBER, 1001, {"little_endian": True}
    for value in (*header, {"epoch": 90, "best_prec1": 54.5, "state_dict": state}):
        pickler.dump(value)
        pickler.clear_memo()
    pickler.dump([str(id(array)) for array in pickler.arrays])
    for array in pickler.arrays:
        file.write(struct.pack("<q", array.size) + array.tobytes())
    return file.getvalue()


def create_random_network(architecture):
    """Build torchvision's network, as the authors do, with uniform weights, which are faster to sample."""
    with torch.device("meta"):
        network = getattr(torchvision.models, architecture)(num_classes=365)
    generator = torch.Generator().manual_seed(0)
    for value in network.to_empty(device="cpu").state_dict().values():
        if value.ndim:
            bound = value[0].numel() ** -0.5
            value.uniform_(*((-2 * bound, 2 * bound) if value.ndim > 1 else (0.1, 0.6)), generator=generator)
    return network.eval()


@pytest.mark.parametrize("architecture", ["resnet18", "resnet50", "densenet161"])
def test_places365_logits_match_torchvision(weights_directory, architecture):
    network = create_random_network(architecture)
    (weights_directory / f"{architecture}_places365.pth.tar").write_bytes(serialise_checkpoint(network))
    image = torchvision.transforms.functional.to_tensor(PIXELS)
    image = torchvision.transforms.functional.normalize(image, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    with torch.no_grad():
        expected, mirrored = network(torch.stack([image, image.flip(2)]))
    assert (compute_logits(f"places365-{architecture}")[0] - expected).norm() < 0.01 * (mirrored - expected).norm()


def encode_varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + encode_varint(value >> 7)


def encode_field(field_number, content):
    return encode_varint(field_number << 3 | 2) + encode_varint(len(content)) + content


def encode_caffemodel(layers, layer_field, blob_field):
    """Encode the blobs of `layers`, interleaved with the other field types that a real file has."""
    content = [encode_field(1, b"net")]
    for blobs in layers:
        packed = [
            encode_field(blob_field, b"\x08" + encode_varint(len(blob)) + encode_field(5, blob.numpy().tobytes()))
            for blob in blobs
        ]
        loss_weight = encode_varint(35 << 3 | 5) + struct.pack("<f", 1)
        content += [
            encode_field(layer_field, b"".join([*packed, loss_weight])),
            encode_field(layer_field, encode_field(4, b"relu")),
        ]
    return b"".join(content)


@pytest.fixture
def narrow_vgg(monkeypatch):
    """VGG with two narrow convolutions, and Caffe's blobs for it."""

    def create_vgg(name, num_classes):
        network = VGG([4, "M", 2, "M"], num_classes=num_classes)
        network.pretrained_cfg = timm.models.get_pretrained_cfg(name).to_dict()
        return network

    monkeypatch.setattr(timm, "create_model", create_vgg)
    generator = torch.Generator().manual_seed(0)
    shapes = [(4, 3, 3, 3), (2, 4, 3, 3), (4096, 2 * 7 * 7), (4096, 4096), (205, 4096)]
    return [[(torch.rand(size, generator=generator) - 0.5) / 4 for size in (shape, shape[:1])] for shape in shapes]


@pytest.mark.parametrize("fields", [(100, 7), (2, 6)], ids=["layer", "layers"])
def test_places205_logits_match_caffe_forward_pass(weights_directory, narrow_vgg, fields):
    (weights_directory / "siat_scene_vgg_16.caffemodel").write_bytes(encode_caffemodel(narrow_vgg, *fields))
    # An odd image size shows whether pooling rounds up.
    pixels = PIXELS[:27, :27]
    activations = (torch.tensor(pixels).flip(2) - torch.tensor([105.488, 113.741, 116.060])).permute(2, 0, 1)[None]
    for blobs in narrow_vgg[:2]:
        activations = functional.max_pool2d(functional.conv2d(activations, *blobs, padding=1).relu(), 2, ceil_mode=True)
    for blobs in narrow_vgg[2:]:
        activations = functional.linear(activations.flatten(1).relu(), *blobs)
    assert (compute_logits("places205-vgg16", pixels) - activations).norm() < 1e-4 * activations.norm()


def serialise_value(value):
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


SMALL_CAFFE = encode_caffemodel([[torch.ones(3), torch.ones(1)]], 100, 7)


@pytest.mark.parametrize(
    ("backbone", "content", "cause"),
    [
        ("places365-resnet18", b"<html>", "not a checkpoint"),
        ("places365-resnet18", b"", "not a checkpoint"),
        ("places365-resnet18", serialise_value([1]), "not a checkpoint"),
        (
            "places365-resnet18",
            serialise_value({"state_dict": {"module.fc.bias": torch.ones(1000)}}),
            "loading state_dict",
        ),
        ("places205-vgg16", b"<html>", "not a Caffe model"),
        ("places205-vgg16", SMALL_CAFFE[:-4], "truncated"),
        ("places205-vgg16", SMALL_CAFFE, "other sizes"),
    ],
    ids=range(7),
)
def test_invalid_checkpoint_error_names_file_and_download_url(weights_directory, backbone, content, cause):
    remote = places.PLACES[backbone]
    (weights_directory / remote.name).write_bytes(content)
    with pytest.raises(sl.InputError, match=f"{weights_directory / remote.name}.*{cause}.*{remote.urls[0]}"):
        find_weights(backbone).build()


def test_loading_checkpoint_executes_no_code(weights_directory, tmp_path):
    class FileCreatingPayload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    file = weights_directory / "resnet18_places365.pth.tar"
    torch.save({"state_dict": FileCreatingPayload()}, file, _use_new_zipfile_serialization=False)
    with pytest.raises(sl.InputError, match="only tensors and plain values"):
        find_weights("places365-resnet18").build()
    assert not (tmp_path / "ran").exists()
    torch.load(file, weights_only=False)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("method", "file"),
    [("places365-cnn", "resnet18_places365.pth.tar"), ("places205-cnn", "siat_scene_vgg_16.caffemodel")],
)
def test_places_methods_require_places_weights(weights_directory, rooms, method, file):
    with pytest.raises(sl.UnavailableError, match=f"Fetch http.*{file} and save it as {weights_directory / file}"):
        sl.create_method(method).fit(rooms, rooms.labels)


def test_unknown_places_network_error_lists_valid_names():
    with pytest.raises(sl.InputError, match="places365-resnet50"):
        find_weights("places365-alexnet")


def test_downloaded_weights_are_verified_and_reused_offline(monkeypatch):
    name = "places365-resnet18"
    monkeypatch.setattr(
        transfer._Transfer, "_request_remainder", lambda self: self.partial_path.write_bytes(b"weights")
    )
    monkeypatch.delenv("SCENE_LIB_OFFLINE")
    with pytest.raises(sl.UnavailableError, match="wrong checksum"):
        find_weights(name)
    digest = hashlib.sha256(b"weights").hexdigest()
    monkeypatch.setitem(places.PLACES, name, replace(places.PLACES[name], checksum=f"sha256:{digest}"))
    downloaded = find_weights(name)
    monkeypatch.setenv("SCENE_LIB_OFFLINE", "1")
    assert (find_weights(name), downloaded.digest) == (downloaded, digest)


@pytest.mark.parametrize(
    ("backbone", "name", "count"),
    [("places365-resnet18", "categories_places365.txt", 365), ("places205-vgg16", "categoryIndex_places205.csv", 205)],
)
def test_classes_are_in_logit_order(weights_directory, backbone, name, count):
    (weights_directory / places.PLACES[backbone].name).touch()
    weights = find_weights(backbone)
    with pytest.raises(sl.UnavailableError, match=f"save it as {weights_directory / name}"):
        _ = weights.classes
    (weights_directory / name).write_text(
        "\n".join(f"/r/room/{count - index} {index}" for index in reversed(range(count)))
    )
    assert weights.classes == [f"room_{count - index}" for index in range(count)]
    (weights_directory / name).write_text("/a/abbey 0")
    with pytest.raises(sl.InputError, match="names 1 classes"):
        _ = weights.classes
