"""Palettes that all classes share, and procedural textures in one mip-mapped atlas."""

import functools
import itertools
import math
import random
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Vector = tuple[float, float, float]
CPU = torch.device("cpu")
TEXTURE_SIZE, MIP_LEVEL_COUNT = 128, 7


class Material(NamedTuple):
    colour: Vector
    texture: str = "plain"
    tile: float = 1.0  # Metres covered by one repeat of the texture.
    fitted: bool = False  # Stretch the texture to an integer number of repeats on each face.
    glow: float = 0.0  # Emission: the fraction of the colour that is independent of the lighting.


PALETTES = {
    "paint": "e8e2d4 f0eee8 d9d2c0 c9d3d6 c8d0b8 e6d3b0 d8c0b0 b4bfcc dcdcdc e9dfc8",
    "wood": "8a5a36 6b4428 b58853 c9a878 4a3122 9c6b42 7a6652",
    "fabric": "7d8794 3f5573 8c3f3a c9bda4 5d7358 b08a4a 55504e 86627a d8d4cc 46777d",
    "white": "f2f0ea e8e8ea efe8d8",
    "dark": "222326 2e2c2a 30343a",
    "metal": "b4b8bc 9a9ea3 d8dadc",
    "stone": "9a968e b5afa2 7c7a78 c4bba8",
    "asphalt": "55565a 626264 6e6c68",
    "masonry": "a05a44 8a4c3c c8b494 d8d0c0 9c9890 b88c64 a8b4bc e0d4a8",
    "roof": "54504e 7a4436 5c4a3e 48505a",
    "leaf": "4a7030 3c6030 62843a 35552e 748a38",
    "autumn": "a8842e a05c28 8a8a34",
    "grass": "62843e 70884a 587438 84884c",
    "soil": "6a5638 5c5434 566234",
    "bark": "54422f 463a30 6a5a48 8a8474",
    "car": "b02a26 24447c e4e4e4 2a2c30 a4a8ac 2e5c48 d4ac30",
}


def sample_material(rng: random.Random, palette: str, texture: str = "plain", tile: float = 1.0) -> Material:
    """Sample a colour from `palette`, with random brightness and per-channel jitter."""
    rgb, gain = bytes.fromhex(rng.choice(PALETTES[palette].split())), rng.uniform(0.9, 1.06)
    red, green, blue = (channel / 255 * gain * rng.uniform(0.98, 1.02) for channel in rgb)
    return Material((red, green, blue), texture, tile, fitted=texture in FITTED_TEXTURES)


FITTED_TEXTURES = ("panel", "drawer", "books", "painting", "view", "facade", "glazing", "shop", "border")


def _generate_textures() -> dict[str, Tensor]:
    """Generate tiles `(4, TEXTURE_SIZE, TEXTURE_SIZE)`, v upwards: a gain on the material colour, then additive RGB."""
    generator = torch.Generator(CPU).manual_seed(0)
    texel_centres = (torch.arange(TEXTURE_SIZE, dtype=torch.float32, device=CPU) + 0.5) / TEXTURE_SIZE
    v, u = torch.meshgrid(texel_centres, texel_centres, indexing="ij")
    random_table = torch.rand(64, 64, generator=generator, dtype=torch.float32, device=CPU)

    def sample_cell(column: Tensor, row: Tensor, seed_offset: int = 0) -> Tensor:
        return random_table[(row.long() + 7 * seed_offset) % 64, (column.long() + 13 * seed_offset) % 64]

    def sample_noise(column_count: int, row_count: int, seed_offset: int = 0) -> Tensor:
        lattice = random_table.roll((seed_offset * 5, seed_offset * 11), (0, 1))[:row_count, :column_count].repeat(
            3, 3
        )[None, None]
        smooth = F.interpolate(lattice, size=3 * TEXTURE_SIZE, mode="bicubic")[0, 0]
        return smooth[TEXTURE_SIZE:-TEXTURE_SIZE, TEXTURE_SIZE:-TEXTURE_SIZE] - 0.5

    def draw_brick_pattern(
        column_count: int, row_count: int, joint_gain: float, gain_range: float, stagger: float = 0.5
    ) -> Tensor:
        x, y = (u * column_count + (v * row_count).floor() * stagger) % column_count, v * row_count
        is_joint = (x % 1 < column_count / TEXTURE_SIZE) | (y % 1 < row_count / TEXTURE_SIZE)
        return torch.where(is_joint, joint_gain, 1 + gain_range * (sample_cell(x, y) - 0.5))

    def mask_rectangle(half_width: float, low: float, high: float) -> Tensor:
        return ((u - 0.5).abs() < half_width) & (v > low) & (v < high)

    def compose_tile(gain: Tensor, *layers: tuple[Tensor, Vector, Tensor | float]) -> Tensor:
        texels = torch.stack([gain, *[0 * u] * 3])
        for mask, colour, shade in layers:
            texels = torch.where(mask, torch.stack([0 * u, *(0 * u + c * shade for c in colour)]), texels)
        return texels

    unit_gain, grain = 1 + 0 * u, 1 + 0.14 * sample_noise(3, 48)
    rough = (
        0.5 * sample_noise(4, 4)
        + 0.5 * sample_noise(12, 12, 1)
        + 0.6 * sample_noise(32, 32, 2)
        + 0.5 * sample_noise(64, 64)
    )
    glass, white, steel = (0.2, 0.26, 0.32), (0.92, 0.92, 0.9), (0.35, 0.35, 0.36)
    reflection = 0.6 + v + sample_noise(3, 3)
    front = torch.where(mask_rectangle(0.475, 0.025, 0.975), grain.T * 0.4 + 0.6, 0.45)
    spine = u * 22 + 1.2 * sample_noise(9, 1)
    is_book = (v > 0.08) & (v < 0.6 + 0.32 * sample_cell(spine, 0 * v)) & (sample_cell(spine, 0 * v, 5) > 0.12)
    book_colours = torch.stack(
        [0 * u, *(sample_cell(spine, 0 * v, seed_offset) * 0.3 + 0.05 for seed_offset in (1, 2, 3))]
    )
    book_colours[1:] += 0.45 * sample_cell(spine, 0 * v, 4) ** 2
    hills, skyline = v + 0.3 * sample_noise(4, 1), v + 0.3 * sample_noise(6, 5, 3)
    return {
        "plain": compose_tile(1 + 0.03 * rough),
        "grain": compose_tile(grain),
        "planks": compose_tile(draw_brick_pattern(2, 12, 0.68, 0.24, 0.37) * grain),
        "tiles": compose_tile(draw_brick_pattern(4, 4, 0.7, 0.1, 0) + 0.05 * rough),
        "brick": compose_tile(draw_brick_pattern(6, 16, 1.25, 0.3) + 0.1 * rough),
        "siding": compose_tile(1.05 - 0.25 * (v * 8 % 1) ** 3),
        "cloth": compose_tile(1 + 0.12 * rough),
        "stripes": compose_tile(torch.where(u * 4 % 1 < 0.4, 1.12, 0.92) + 0.08 * rough),
        "plaid": compose_tile(0.85 + 0.2 * (u * 3 % 1 < 0.4) + 0.2 * (v * 3 % 1 < 0.4) + 0.08 * rough),
        "folds": compose_tile(0.92 + 0.18 * torch.sin(12 * math.pi * u + 4 * sample_noise(5, 1))),
        "rough": compose_tile(1 + 0.45 * rough),
        "bark": compose_tile(1 + 0.6 * sample_noise(24, 4) + 0.3 * rough),
        "leaves": compose_tile(1 + 0.7 * sample_noise(24, 24, 4) + 0.7 * rough),
        "border": compose_tile(
            1 - 0.35 * (mask_rectangle(0.44, 0.06, 0.94) ^ mask_rectangle(0.37, 0.13, 0.87)) + 0.25 * rough
        ),
        "panel": compose_tile(
            front - 0.14 * (mask_rectangle(0.37, 0.12, 0.88) ^ mask_rectangle(0.33, 0.15, 0.85)),
            (mask_rectangle(0.03, 0.42, 0.62).roll(48, 1), steel, 1),
        ),
        "drawer": compose_tile(
            front * torch.where((v - 0.5).abs() < 0.02, 0.5, 1),
            (mask_rectangle(0.14, 0.22, 0.28) | mask_rectangle(0.14, 0.72, 0.78), steel, 1),
        ),
        "books": torch.where(is_book, book_colours, compose_tile(torch.where(v < 0.08, 1, 0.3))),
        "painting": compose_tile(
            1.1 + 0.6 * sample_noise(4, 6),
            (hills > 0.55, (0.66, 0.74, 0.82), 1 + 0.4 * sample_noise(3, 7)),
            (skyline < 0.3, (0.5, 0.45, 0.28), 1 + rough),
        ),
        "view": compose_tile(
            unit_gain, (skyline < 0.4, (0.6, 0.72, 0.55), 1 + 0.5 * rough), (~mask_rectangle(0.47, 0, 1), white, 0.8)
        ),
        "facade": compose_tile(
            1 + 0.12 * rough - 0.25 * (v < 0.04),
            (mask_rectangle(0.27, 0.22, 0.84), white, 0.9),
            (mask_rectangle(0.22, 0.28, 0.8) & ~mask_rectangle(0.015, 0, 1), glass, reflection),
        ),
        "sash": compose_tile(
            unit_gain,
            (
                mask_rectangle(0.42, 0.08, 0.92) & ~mask_rectangle(0.025, 0, 1) & ~mask_rectangle(1, 0.5, 0.55),
                glass,
                reflection,
            ),
        ),
        "glazing": compose_tile(unit_gain, (mask_rectangle(0.46, 0.3, 0.94), glass, 1.4 * reflection)),
        "shop": compose_tile(
            unit_gain,
            (mask_rectangle(0.44, 0.08, 0.72), glass, reflection + 0.4 * rough),
            (mask_rectangle(0.3, 0.83, 0.91), white, 1),
        ),
    }


@functools.cache
def build_atlas() -> tuple[tuple[str, ...], Tensor, Tensor]:
    """Return the texture names, their atlas, `(1, 4, rows, columns)`, and the first column of each mip level.

    A texture occupies one band of rows, with its levels side by side. Each level has a wrapped border of one texel.
    """
    textures = _generate_textures()
    tiles = torch.stack(list(textures.values()))
    levels = [F.pad(F.avg_pool2d(tiles, 2**level), (1, 1, 1, 1), mode="circular") for level in range(MIP_LEVEL_COUNT)]
    bands = torch.cat([F.pad(level, (0, 0, 0, TEXTURE_SIZE + 2 - level.shape[2])) for level in levels], dim=3)
    starts = [0, *itertools.accumulate(level.shape[3] for level in levels)]
    atlas_image = bands.transpose(0, 1).flatten(1, 2)[None]
    return tuple(textures), atlas_image, torch.tensor(starts, dtype=torch.float32, device=CPU)


def sample_texture(index: Tensor, u: Tensor, v: Tensor, footprint: Tensor) -> Tensor:
    """Sample the atlas bilinearly at the nearest mip level.

    Parameters
    ----------
    index : Tensor
        Texture index, `(H, W)`.
    u, v : Tensor
        Texture coordinates, in repeats of the texture, `(H, W)`.
    footprint : Tensor
        Size of each pixel, in repeats of the texture, `(H, W)`.

    Returns
    -------
    Tensor
        Texels, `(4, H, W)`.
    """
    _, atlas_image, starts = build_atlas()
    level = (footprint * TEXTURE_SIZE).log2().round().clamp(0, MIP_LEVEL_COUNT - 1)
    level_size = TEXTURE_SIZE * torch.exp2(-level)
    column = starts.take(level.long()) + 1 + (u - u.floor()) * level_size
    row = index * (TEXTURE_SIZE + 2) + 1 + (v - v.floor()) * level_size
    grid = torch.stack([column * (2 / atlas_image.shape[3]) - 1, row * (2 / atlas_image.shape[2]) - 1], dim=-1)
    return F.grid_sample(atlas_image, grid[None], align_corners=False)[0]
