"""Scene-centric networks: Zhou et al.'s Places365 checkpoints, and Wang et al.'s Places205-VGGNet."""

import re
from pathlib import Path
from typing import Any

import torch

from scene_lib.data.downloads import Remote, create_remote, fetch_file
from scene_lib.data.large_benchmarks import PLACES_REPOSITORY
from scene_lib.data.scene import compute_file_digest
from scene_lib.data.split_lists import CATEGORIES, get_class_label, read_categories
from scene_lib.features.weights.caffe import read_blobs
from scene_lib.features.weights.networks import Weights
from scene_lib.runtime import devices, settings
from scene_lib.runtime.errors import InputError, UnavailableError

_PLACES365_SHA256 = {
    "resnet18": "2f4759217d470da2b803f8f66cd4488a066406b555a5fb95ee9a4663f9f05588",
    "resnet50": "46529c86902bd0cfb0ea562a30b2850c28d2620d96282b3db9c318e1d774f6c5",
    "densenet161": "b311cb0e8bea8ecf34dee58da317c6217894db94721005c54cadcb7f2f2f9598",
}
_MIRRORS = {"resnet18": ["https://raw.githubusercontent.com/jiahao-mobi/places365/master/resnet18_places365.pth.tar"]}
PLACES = {
    f"places365-{name}": create_remote(
        f"http://places2.csail.mit.edu/models_places365/{name}_places365.pth.tar",
        f"sha256:{digest}",
        *_MIRRORS.get(name, ()),
    )
    for name, digest in _PLACES365_SHA256.items()
} | {
    # No checksums of these were published.
    f"places205-vgg{depth}": create_remote(
        f"http://mmlab.siat.ac.cn/Places205-VGGNet/siat_scene_vgg_{depth}.caffemodel", None
    )
    for depth in (11, 13, 16, 19)
}
_CATEGORIES_365 = Remote((f"{PLACES_REPOSITORY}/{CATEGORIES}",), "md5:06c963b85866bd0649f97cb43dd16673")
_CATEGORIES_205 = "categoryIndex_places205.csv"
# The mean pixel of Places205's training images: red, green, blue.
PLACES205_MEAN_RGB = (116.060, 113.741, 105.488)


class PlacesWeights(Weights):
    """A Places365 checkpoint. `name` has the class count and timm's architecture: "places365-resnet18"."""

    @property
    def fixed_size(self) -> bool:
        return False

    @property
    def url(self) -> str:
        return PLACES[self.name].urls[0]

    @property
    def classes(self) -> list[str]:
        """The class label of each logit. The order is not alphabetical."""
        file = self._find_category_file()
        if len(categories := read_categories(file)) != self._class_count:
            raise InputError(f"{file} names {len(categories)} classes, and {self.name} has {self._class_count}.")
        return [get_class_label(category) for category in categories]

    @property
    def _class_count(self) -> int:
        return int(self.name.partition("-")[0].removeprefix("places"))

    def _find_category_file(self) -> Path:
        return _find_or_download(_CATEGORIES_365)

    def _create_network(self, size: int | None) -> Any:
        import timm

        assert self.file
        # torchvision's variant has the authors' layers, and the ImageNet statistics that they normalised with.
        with torch.device("meta"):
            network = timm.create_model(f"{self.name.partition('-')[2]}.tv_in1k", num_classes=self._class_count)
        self._load_checkpoint(network, self.file)
        return network.float()

    def _load_checkpoint(self, network: Any, file: Path) -> None:
        try:
            checkpoint = torch.load(file, map_location=devices.CPU, weights_only=True)
            state = dict(checkpoint.get("state_dict", checkpoint))
        # A damaged pickle can raise nearly anything, and torch's own message suggests loading it unsafely.
        except Exception as error:
            raise ValueError("it is not a checkpoint that contains only tensors and plain values") from error
        # The checkpoints were saved from `DataParallel`, when a DenseNet's layers still had names like "norm.1".
        names = (re.sub(r"\.(norm|conv)\.([12])\.", r".\1\2.", str(key).removeprefix("module.")) for key in state)
        network.load_state_dict(dict(zip(names, state.values(), strict=True)), assign=True)


class CaffePlacesWeights(PlacesWeights):
    """Places205-VGGNet in Caffe's format, whose input is BGR in [0, 255] minus the mean pixel."""

    def _find_category_file(self) -> Path:
        if not (file := settings.get_data_directory() / "weights" / _CATEGORIES_205).exists():
            raise UnavailableError(
                f"The class names of {self.name} do not come with its weights. Take {file.name} from the "
                f"Places205-CNN archive at http://places.csail.mit.edu/downloadCNN.html and save it as {file}."
            )
        return file

    def _load_checkpoint(self, network: Any, file: Path) -> None:
        blobs, template = read_blobs(file), network.state_dict()
        if [blob.size for blob in blobs] != [value.numel() for value in template.values()]:
            raise ValueError("its layers have other sizes")
        state = {
            key: torch.from_numpy(blob).view(template[key].shape) for key, blob in zip(template, blobs, strict=True)
        }
        state["features.0.weight"] = state["features.0.weight"].flip(1)
        network.load_state_dict(state, assign=True)
        network.pretrained_cfg.update(mean=tuple(value / 255 for value in PLACES205_MEAN_RGB), std=(1 / 255,) * 3)
        for module in network.modules():
            if isinstance(module, torch.nn.MaxPool2d):
                module.ceil_mode = True


def find_places_weights(backbone: str) -> PlacesWeights:
    """Locate or download the weights of a Places network.

    Parameters
    ----------
    backbone : str
        A key of `PLACES`.

    Returns
    -------
    PlacesWeights
        Its `build` method returns the network.
    """
    if backbone not in PLACES:
        raise InputError(f"Unknown backbone {backbone!r}. The Places networks are {', '.join(PLACES)}.")
    file = _find_or_download(PLACES[backbone])
    return (CaffePlacesWeights if file.suffix == ".caffemodel" else PlacesWeights)(
        backbone, file, compute_file_digest(file)
    )


def _find_or_download(remote: Remote) -> Path:
    """Return the file in the data directory's `weights`, else in the cache's, downloading it if necessary."""
    manual_copy, cached_copy = (
        directory / "weights" / remote.name
        for directory in (settings.get_data_directory(), settings.get_cache_directory())
    )
    for file in (manual_copy, cached_copy):
        if file.exists():
            return file
    try:
        return fetch_file(remote, cached_copy.parent)
    except UnavailableError as error:
        raise UnavailableError(
            f"{remote.name} could not be downloaded. Fetch {remote.urls[0]} and save it as {manual_copy}.\n{error}"
        ) from None
