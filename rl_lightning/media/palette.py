"""Reduce pixels to the few colours that one GIF frame can hold."""

import numpy as np
from PIL import Image

EXACT_COLOURS = 32


def quantise(pixels: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Turn `pixels` [N], RGBA packed in uint32, into indices [N] and a palette [<= limit, 3].

    Nothing is lost if the colours fit. If they don't, the commonest still stay exact: a quantiser
    averages neighbouring colours, which would turn a white background grey.
    """
    packed, inverse, counts = np.unique(pixels, return_inverse=True, return_counts=True)
    colours = packed.view(np.uint8).reshape(-1, 4)[:, :3]
    if len(colours) <= limit:
        return inverse.astype(np.uint8), colours

    exact = np.argsort(counts)[-EXACT_COLOURS:]
    reduced = Image.fromarray(colours[None]).quantize(
        limit - EXACT_COLOURS, Image.Quantize.FASTOCTREE
    )
    indices = np.asarray(reduced)[0] + np.uint8(EXACT_COLOURS)
    indices[exact] = np.arange(EXACT_COLOURS)
    approximate = np.array(reduced.getpalette(), np.uint8).reshape(-1, 3)
    return indices[inverse], np.concatenate([colours[exact], approximate])[:limit]
