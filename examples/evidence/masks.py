"""Rough versions of an object's mask, as a detector or a person would draw them."""

import cv2
import numpy as np

_MARGIN = 0.08  # of the square root of the mask's area


def create_rough_masks(mask):
    """Return `mask` and five rough versions of it, by name."""
    pixels = (mask != 0).astype(np.uint8)
    size = 2 * round(_MARGIN * np.sqrt(pixels.sum())) + 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size))
    left, top, width, height = cv2.boundingRect(pixels)
    box, ellipse = np.zeros_like(pixels), np.zeros_like(pixels)
    box[top : top + height, left : left + width] = 1
    centre, radii = (left + width // 2, top + height // 2), (int(0.42 * width), int(0.42 * height))
    cv2.ellipse(ellipse, centre, radii, 0, 0, 360, 1, cv2.FILLED)
    masks = {
        "given": pixels,
        "dilated": cv2.dilate(pixels, disc),
        "eroded": cv2.erode(pixels, disc),
        "ellipse": ellipse,
        "box": box,
        "wide box": cv2.dilate(box, disc),
    }
    return {name: values > 0 for name, values in masks.items()}
