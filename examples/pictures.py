"""What the examples share: reading a picture, and colours to draw on it with."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageOps

Image.MAX_IMAGE_PIXELS = None  # Pillow takes a very large image for an attack.


def read_image(path: Path) -> Image.Image:
    """In RGB, the right way up, with anything transparent on white."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):
        # Converting would clip these at 255.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
        image = Image.fromarray((255 * (values - values.min()) / (np.ptp(values) or 1)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def colour_of(number: int) -> tuple[int, ...]:
    """Steps of the golden angle keep the hues of neighbouring numbers apart."""
    return ImageColor.getrgb(f"hsv({number * 137.5 % 360}, 70%, 100%)")
