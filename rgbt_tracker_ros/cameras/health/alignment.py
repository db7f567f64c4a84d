"""Tests whether two cameras' edges coincide, although their intensities are unrelated."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ...core.compiled import Float32Array
from ...core.correlation import find_subpixel_peak, get_taper
from ...core.frame import Camera
from ...core.geometry import Float64Array
from ..image import Size
from .thumbnail import Thumbnail


def correlate_edges(first: Float32Array, second: Float32Array) -> Float32Array:
    """Return the edge correlation for each shift of `second` against `first`, with zero shift at the center.

    Doubling each gradient's angle makes an edge the same whichever side is brighter.
    """
    spectra = []
    for image in (first, second):
        gradient = cv2.Sobel(image, cv2.CV_32F, 1, 0) + np.complex64(1j) * cv2.Sobel(image, cv2.CV_32F, 0, 1)
        strength = np.abs(gradient) ** 2
        edges = gradient**2 / (strength + strength.mean() + np.float32(1e-12))
        spectra.append(_compute_dft((edges - edges.mean()) * get_taper(*image.shape)))
    cross = spectra[1] * spectra[0].conj()
    # Half whitening keeps one long edge, which agrees with itself at any shift along it, from deciding alone.
    surface = _compute_dft(cross / (np.sqrt(np.abs(cross)) + np.float32(1e-12)), cv2.DFT_INVERSE | cv2.DFT_SCALE)
    return np.asarray(np.fft.fftshift(surface.real))


def _compute_dft(values: NDArray[Any], flags: int = 0) -> NDArray[np.complex64]:
    """Return the complex 2D transform of `values`, with the `flags` of `cv2.dft`."""
    pairs = np.ascontiguousarray(values, np.complex64)[..., None].view(np.float32)
    return np.asarray(cv2.dft(pairs, flags=flags)).view(np.complex64)[..., 0]


def find_best_shift(agreement: Float32Array) -> tuple[Float64Array, float]:
    """Return the shift at the peak of `agreement`, and the peak's height in standard deviations."""
    _, peak, _, (column, row) = cv2.minMaxLoc(agreement)
    center = (agreement.shape[1] // 2, agreement.shape[0] // 2)
    return find_subpixel_peak(agreement, row, column) - center, peak / (float(agreement.std()) + 1e-12)


def describe_size_mismatch(sizes: dict[Camera, Size]) -> str:
    """Return why images of `sizes` cannot be assumed aligned, or "" if they can."""
    if sizes["rgb"] == sizes["thermal"]:
        return ""
    return "RGB is {}x{} and thermal {}x{}".format(*sizes["rgb"], *sizes["thermal"])


class AlignmentCheck:
    """Detects that two images of equal size, which are assumed aligned without a mapping, are misaligned.

    That requires a shift or a zoom under which the edges correlate significantly, and far better than untransformed.
    An image with few edges, as in smoke, correlates under none. The result is cleared once the edges coincide again.
    """

    SHIFT_SIGNIFICANCE = 8.0
    """Standard deviations by which the agreement under a shift must exceed the mean."""
    ZOOM_SIGNIFICANCE = 11.0
    """The same for a zoom. The best of twelve wrong ones reaches 10 on real pairs."""
    ALIGNED_SIGNIFICANCE = 6.0
    """The same for no shift, which is rarely the peak by chance."""
    MARGIN = 2.5
    """The factor by which a shift or a zoom must outscore the untransformed images."""
    TOLERANCE = 0.035
    """The fraction of the image's width that parallax may explain."""
    ZOOMS = tuple(1.09**power for step in range(2, 8) for power in (step, -step))

    def __init__(self) -> None:
        self._pair_count = 0
        self._agreement: Float32Array | None = None
        self._unshifted_significance = 0.0
        """The significance of the agreement within `TOLERANCE`."""
        self._untried_zooms: list[float] = []
        self._next_zoom_search = 3
        self._shift: Float64Array | None = None
        """The thermal view's, as a fraction of the width and height, if one was detected."""
        self._zoom: float | None = None

    def is_comparison_due(self) -> bool:
        """Count a new pair, and return whether to compare it: often at first and while misaligned, otherwise rarely."""
        self._pair_count += 1
        is_frequent = self._pair_count < 30 or self._shift is not None or self._zoom is not None
        return self._pair_count <= 3 or bool(self._untried_zooms) or self._pair_count % (10 if is_frequent else 60) == 0

    def compare_images(self, rgb: Thumbnail, thermal: Thumbnail) -> None:
        """Compare `rgb` with `thermal`. If no shift fits, the zooms are tried, one on each of the next pairs."""
        if rgb.blank or thermal.blank:
            self._untried_zooms = []
        elif self._untried_zooms:
            zoom = self._untried_zooms.pop(0)
            if _compute_zoom_significance(rgb, thermal, zoom) > max(
                self.ZOOM_SIGNIFICANCE, self.MARGIN * self._unshifted_significance
            ):
                self._zoom = zoom
                self._untried_zooms = []
        elif (
            not self._search_shifts(rgb, thermal) and self._zoom is None and self._pair_count >= self._next_zoom_search
        ):
            self._untried_zooms = list(self.ZOOMS)
            self._next_zoom_search = min(20 * self._pair_count, self._pair_count + 300)

    def describe_misalignment(self, size: Size) -> str:
        """Return a description of the misalignment for images of `size`, or "" if there is none."""
        if self._shift is not None:
            return f"the RGB and thermal views are {np.hypot(*self._shift * size):.0f} px apart"
        return "" if self._zoom is None else "the RGB and thermal views differ in field of view"

    def _search_shifts(self, rgb: Thumbnail, thermal: Thumbnail) -> bool:
        """Return whether some shift, which may be zero, aligns `rgb` and `thermal`."""
        agreement = correlate_edges(rgb.pixels, thermal.pixels)
        if self._agreement is not None and self._agreement.shape == agreement.shape:
            agreement += np.float32(0.8) * self._agreement
        self._agreement = agreement
        shift, significance = find_best_shift(agreement)
        radius = max(1, round(self.TOLERANCE * agreement.shape[1]))
        central = agreement[
            tuple(slice(max(side // 2 - radius, 0), side // 2 + radius + 1) for side in agreement.shape)
        ]
        self._unshifted_significance = float(central.max()) / (float(agreement.std()) + 1e-12)
        if significance > max(self.SHIFT_SIGNIFICANCE, self.MARGIN * self._unshifted_significance):
            self._shift = shift / agreement.shape[::-1]
            return True
        if self._unshifted_significance < max(self.ALIGNED_SIGNIFICANCE, 0.99 * significance):
            return False
        self._shift = None
        # Views that differ in zoom still agree a little around their common centre.
        if (
            self._zoom is not None
            and _compute_zoom_significance(rgb, thermal, self._zoom) < self._unshifted_significance
        ):
            self._zoom = None
        return self._unshifted_significance > self.SHIFT_SIGNIFICANCE


def _compute_zoom_significance(rgb: Thumbnail, thermal: Thumbnail, zoom: float) -> float:
    rows, columns = thermal.pixels.shape
    scaling = cv2.getRotationMatrix2D((columns / 2, rows / 2), 0, zoom)
    zoomed = cv2.warpAffine(thermal.pixels, scaling, (columns, rows), borderMode=cv2.BORDER_REPLICATE)
    return find_best_shift(correlate_edges(rgb.pixels, zoomed))[1]
