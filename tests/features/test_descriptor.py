import pytest
import torch
from PIL import Image
from skimage import data

from scene_lib.features.cell_statistics import CellStatistics
from scene_lib.features.gist import Gist


@pytest.mark.parametrize("step", [Gist(size=64), CellStatistics()], ids=["grey", "colour"])
def test_descriptor_of_grey_file_equals_that_of_rgb_copy(step, tmp_path):
    image = Image.fromarray(data.camera())
    for mode in ("L", "RGB"):
        image.convert(mode).save(tmp_path / f"{mode}.png")
    from_grey, from_rgb = (step.transform([tmp_path / f"{mode}.png"]) for mode in ("L", "RGB"))
    assert from_grey.any()
    assert torch.equal(from_grey, from_rgb)
