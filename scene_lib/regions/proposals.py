"""Bottom-up proposals by selective search (Uijlings et al., 2013), from OpenCV.

`Regions` contains each image's boxes, scores and labels, with a mask that is false for padding. An extractor is a
frozen function from an image to named tensors.
"""

import numpy as np
import torch
from torchvision.ops import box_area, box_convert, nms

from scene_lib.data.scene import Scene
from scene_lib.features.backbone import resize_to_square
from scene_lib.features.extraction import Extractor, Features
from scene_lib.parts import validate_counts
from scene_lib.regions.boxes import Regions, RegionSource, validate_fractions
from scene_lib.runtime.errors import UnavailableError

MAX_PROPOSALS = 512


class SelectiveSearch(RegionSource):
    """Region proposals from a hierarchical segmentation: each segment gives its bounding box.

    Adjacent segments are merged by similarity of colour, texture, size and fill, in the paper's single strategy,
    until one remains. A box's score is its area.

    Parameters
    ----------
    count : int, default=32
        Maximum number of boxes for each image; at most 512 are returned.
    size : int, default=224
        Height and width, in pixels, to which images are resized.
    scale : int, default=50
        Scale of the initial segmentation; a larger value gives larger segments.
    smallest : float, default=0.1
        Minimum width and height of a box, as a fraction of the image's.
    overlap : float, default=0.6
        A box is suppressed if its IoU with a larger box exceeds this value.
    """

    def __init__(
        self, count: int = 32, size: int = 224, scale: int = 50, smallest: float = 0.1, overlap: float = 0.6
    ) -> None:
        self.count = count
        self.size = size
        self.scale = scale
        self.smallest = smallest
        self.overlap = overlap

    def get_extractors(self) -> list[Extractor]:
        validate_counts(self, "count", "size", "scale")
        validate_fractions(self, "smallest", "overlap", allow_zero=True)
        return [_SearchExtractor(self)]

    def find_regions(self, image_count: int, *outputs: Features) -> Regions:
        boxes = outputs[0]["boxes"]
        areas = (boxes[..., 2:] - boxes[..., :2]).prod(2)
        return Regions.select_top(self.count, boxes, areas, areas > 0)


class _SearchExtractor(Extractor):
    label, outputs = "Selective search", ("boxes",)

    def __init__(self, step: SelectiveSearch) -> None:
        self.step = step
        self.key = f"selective search {step.version} {step.size} {step.scale} {step.smallest} {step.overlap}"

    def read_input(self, scene: Scene) -> np.ndarray:
        try:
            from cv2 import ximgproc
        except ImportError:
            raise UnavailableError(
                "Selective search needs opencv-contrib-python-headless, and no other OpenCV package beside it."
            ) from None

        step, search = self.step, ximgproc.segmentation.createSelectiveSearchSegmentation()
        search.setBaseImage(np.ascontiguousarray(resize_to_square(scene, step.size)[..., ::-1]))
        search.switchToSingleStrategy(step.scale)
        # OpenCV shuffles its boxes with a generator that cannot be seeded, so they are sorted.
        rectangles = np.unique(search.process(), axis=0)
        rectangles = rectangles[rectangles[:, 2:].min(1) >= step.smallest * step.size]
        boxes = box_convert(torch.from_numpy(rectangles).float(), "xywh", "xyxy")
        boxes = boxes[box_area(boxes).argsort(descending=True, stable=True)]
        kept = boxes[nms(boxes, -torch.arange(len(boxes), device=boxes.device).float(), step.overlap)[:MAX_PROPOSALS]]
        return np.pad(kept.numpy() / step.size, ((0, MAX_PROPOSALS - len(kept)), (0, 0)))

    def compute_outputs(self, batch: torch.Tensor) -> Features:
        return {"boxes": batch}
