import pytest
import torch
from PIL import Image, ImageDraw

import scene_lib as sl
from scene_lib.applications.annotations import Annotated
from scene_lib.applications.boxes import Objects
from scene_lib.runtime.devices import seed_global_generators


@pytest.fixture(autouse=True)
def _seed_generators():
    with seed_global_generators(0):
        yield


@pytest.fixture(scope="session")
def discs():
    """Training and test images of 64 pixels, each with a red disc (class 1) and a blue one (class 2) on grey."""

    def draw_discs(count):
        images, objects, masks = [], [], []
        for _ in range(count):
            image, mask = Image.new("RGB", (64, 64), "grey"), Image.new("L", (64, 64))
            corners = torch.randint(8, (2, 2)) * torch.tensor([1, 5]) + torch.tensor([[0, 0], [32, 0]])
            boxes, labels = torch.cat([corners, corners + torch.randint(18, 26, (2, 1))], 1), torch.randperm(2) + 1
            for box, label in zip((boxes - torch.tensor([0, 0, 1, 1])).tolist(), labels.tolist(), strict=True):
                ImageDraw.Draw(image).ellipse(box, ["red", "blue"][label - 1])
                ImageDraw.Draw(mask).ellipse(box, label)
            images.append(image)
            objects.append(Objects(boxes / 64, labels, torch.ones(2)))
            masks.append(torch.tensor(list(mask.tobytes()), dtype=torch.uint8).view(64, 64))
        return Annotated(sl.Scenes(images), objects, torch.stack(masks))

    with seed_global_generators(0):
        return draw_discs(32), draw_discs(12)
