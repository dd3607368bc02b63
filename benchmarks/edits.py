"""Edits that make near-duplicates, each a function of an RGB image and a random generator."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

Edit = Callable[[Image.Image, np.random.Generator], Image.Image]


def crop_image(image: Image.Image, random: np.random.Generator, width: float, height: float) -> Image.Image:
    """Keep the fractions `width` and `height` of the image, at a random position."""
    left, top = random.uniform(0, 1 - width), random.uniform(0, 1 - height)
    return image.crop(tuple(np.array([left, top, left + width, top + height]) * (2 * image.size)))


def recompress_image(image: Image.Image, quality: int) -> Image.Image:
    image.save(stream := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(stream)


def apply_gamma(image: Image.Image, random: np.random.Generator) -> Image.Image:
    gamma = random.choice([0.5, 2.0])
    return image.point([round(255 * (level / 255) ** gamma) for level in range(256)] * 3)


def add_letterbox(image: Image.Image, _: np.random.Generator) -> Image.Image:
    return ImageOps.pad(image, (round(1.8 * image.width), image.height))


def add_frame(image: Image.Image, _: np.random.Generator) -> Image.Image:
    return ImageOps.expand(ImageOps.expand(image, image.width // 10, "white"), image.width // 20, "brown")


def add_ornate_frame(image: Image.Image, _: np.random.Generator) -> Image.Image:
    """Paste the image into one textured frame, which cannot be trimmed as a uniform border can."""
    texture = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)
    frame = Image.fromarray(texture).resize((256, 256), Image.Resampling.BICUBIC).convert("RGB")
    frame.paste(image.resize((192, 192)), (32, 32))
    return frame


def simulate_burst(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Rotate and shift the camera slightly, move an object, and add sensor noise."""
    frame = crop_image(image.rotate(random.uniform(-3, 3), Image.Resampling.BILINEAR), random, 0.92, 0.92)
    position = random.uniform(0, 0.8, 2) * frame.size
    frame.paste(crop_image(image, random, 0.2, 0.2), tuple(position.astype(int).tolist()))
    noise = 4 * random.standard_normal((frame.height, frame.width, 1), np.float32)
    return Image.fromarray((np.asarray(frame) + noise).clip(0, 255).astype(np.uint8))


def combine_edits(image: Image.Image, random: np.random.Generator) -> Image.Image:
    edited = ImageEnhance.Brightness(ImageOps.mirror(crop_image(image, random, 0.8, 0.8))).enhance(
        random.uniform(0.7, 1.3)
    )
    return recompress_image(add_letterbox(ImageOps.scale(edited, 0.7), random), 50)


EDITS: dict[str, Edit] = {
    "mirrored": lambda image, _: ImageOps.mirror(image),
    "rotated by 90 degrees": lambda image, _: image.transpose(Image.Transpose.ROTATE_90),
    "cropped to 90%": lambda image, random: crop_image(image, random, 0.9, 0.9),
    "cropped to 75%": lambda image, random: crop_image(image, random, 0.75, 0.75),
    "cropped to 60%": lambda image, random: crop_image(image, random, 0.6, 0.6),
    "cropped to 65% of the width": lambda image, random: crop_image(image, random, 0.65, 1),
    "brightness": lambda image, random: ImageEnhance.Brightness(image).enhance(random.choice([0.6, 1.4])),
    "gamma": apply_gamma,
    "contrast": lambda image, random: ImageEnhance.Contrast(image).enhance(random.choice([0.5, 1.5])),
    "grey": lambda image, _: image.convert("L"),
    "resized": lambda image, _: image.resize((128, 96)),
    "recompressed": lambda image, _: recompress_image(image, 15),
    "letterboxed": add_letterbox,
    "framed": add_frame,
    "in an ornate frame": add_ornate_frame,
    "burst": simulate_burst,
    "combined": combine_edits,
}
