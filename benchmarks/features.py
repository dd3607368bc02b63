"""Features from files, against timm and torchgist."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchgist.models import GIST
from torchvision import transforms

from benchmarks.photos import write_photos
from benchmarks.timing import ON_GPU, Benchmark, select_target_speedup
from scene_lib.features.backbone import GlobalFeature
from scene_lib.features.gist import Gist
from scene_lib.features.weights import find_weights
from scene_lib.runtime import devices

DINOV2 = "vit_small_patch14_dinov2"


class ImageFileDataset(Dataset):
    def __init__(self, paths: list[Path], transform: Callable[[Image.Image], torch.Tensor]) -> None:
        self.paths, self.transform = paths, transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.transform(Image.open(self.paths[index]).convert("RGB"))


def create_peer_variants(
    network: torch.nn.Module, images: ImageFileDataset, device: torch.device
) -> list[Callable[[], torch.Tensor]]:
    """Return runs of a conventional `DataLoader` inference loop, without and with worker processes."""

    def extract_features(worker_count: int) -> torch.Tensor:
        with torch.inference_mode():
            loader = DataLoader(images, min(32, max(1, len(images) // max(worker_count, 1))), num_workers=worker_count)
            return torch.cat([network(batch.to(device)) for batch in loader]).cpu()

    return [partial(extract_features, worker_count) for worker_count in (0, torch.get_num_threads())]


def create_backbone_benchmark(title: str, backbone: str, paths: list[Path]) -> Benchmark:
    """Extract global features. On a GPU the weights are random, so that nothing is downloaded."""
    name = "random:" * ON_GPU + backbone
    network = find_weights(name).build(224 if backbone == DINOV2 else None).to(devices.get_device())
    network.reset_classifier(0)
    transform = transforms.Compose(
        [
            transforms.Resize((224, 224), transforms.InterpolationMode.BICUBIC),
            transforms.ToTensor(),
            transforms.Normalize(network.pretrained_cfg["mean"], network.pretrained_cfg["std"]),
        ]
    )

    def check_agreement(actual: torch.Tensor, expected: torch.Tensor) -> tuple[str, bool]:
        min_cosine = torch.cosine_similarity(actual.cpu(), expected).min().item()
        return f"cosine ≥ {min_cosine:.4f}", min_cosine >= 0.998

    target = 2 if ON_GPU else 3 if devices.get_precision() == "bfloat16" else None if backbone == DINOV2 else 1.5
    peer_variants = create_peer_variants(network, ImageFileDataset(paths, transform), devices.get_device())
    run_ours = partial(GlobalFeature(name).transform, paths)
    return Benchmark(
        title, "timm", run_ours, peer_variants, check_agreement, target, len(paths), devices.get_precision()
    )


def create_gist_benchmark(title: str, paths: list[Path]) -> Benchmark:
    transform = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(256), transforms.ToTensor()])
    # torchgist's batched path normalises intensities across images, so it is called on one image at a time.
    gist = GIST()
    peer_variants = create_peer_variants(
        lambda batch: torch.stack([gist(image) for image in batch]), ImageFileDataset(paths, transform), devices.CPU
    )

    def check_agreement(actual: torch.Tensor, expected: torch.Tensor) -> tuple[str, bool]:
        error = ((actual.cpu() - expected).norm(dim=1) / expected.norm(dim=1)).max().item()
        return f"relative L2 ≤ {error:.1%}", error <= 0.015

    return Benchmark(
        title,
        "torchgist",
        partial(Gist().transform, paths),
        peer_variants,
        check_agreement,
        select_target_speedup(6),
        len(paths),
    )


def create_benchmarks(directory: Path) -> Iterator[Benchmark]:
    small, large = (
        write_photos(directory, 2048 if ON_GPU else 64, (320, 240)),
        write_photos(directory, 64 if ON_GPU else 8, (4000, 3000)),
    )
    half, squares = small[: len(small) // 2], write_photos(directory, 256 if ON_GPU else 64, (256, 256))
    yield create_backbone_benchmark(f"ResNet-18, {len(small):,} files of 320×240", "resnet18", small)
    yield create_backbone_benchmark("ResNet-18, one file of 320×240", "resnet18", small[:1])
    yield create_backbone_benchmark(f"ResNet-18, {len(large)} files of 12 megapixels", "resnet18", large)
    yield create_backbone_benchmark(f"ResNet-50, {len(half):,} files of 320×240", "resnet50", half)
    yield create_backbone_benchmark(f"DINOv2-S, {len(half):,} files of 320×240", DINOV2, half)
    yield create_gist_benchmark(f"GIST, {len(squares)} files of 256×256", squares)
