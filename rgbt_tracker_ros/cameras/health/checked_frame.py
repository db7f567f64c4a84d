"""A frame whose images have passed the health checks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ...core.errors import InputError
from ...core.frame import CAMERAS, Camera, Frame, Pixels, get_pixel_transform
from ...core.geometry import Box, transform_box
from ..image import ImagePair, ReceivedImage, get_other_camera
from .thumbnail import Thumbnail, has_detail


@dataclass(frozen=True, eq=False, kw_only=True)
class CheckedFrame(Frame):
    """`unchecked` without its frozen, stale and misaligned images. Each image's stamp is that of its first capture."""

    unchecked: Frame
    reference: Camera
    reference_bounds: Box | None
    """The whole of the reference camera's image. None until it has sent one."""
    thumbnails: dict[Camera, Callable[[], Thumbnail]]
    """Each computes its thumbnail on the first call, so an image that nothing reads is never decoded."""
    freezing_cameras: tuple[Camera, ...]
    """The cameras that have repeated an image for longer than a slow sensor would, but are not excluded yet."""
    stamp_ns: int = 0
    """`stamp` on the clock of TF. This and the fields below are set only in a `Pipeline`."""
    pair: ImagePair = ImagePair()  # noqa: RUF009
    """The images as they arrived, including one that cannot be fused."""
    received: tuple[ReceivedImage, ...] = ()
    """The images in `unchecked`, beginning with the one that triggered the frame."""
    is_skipped: bool = False
    """Whether the trackers skipped this frame for a newer one."""

    @property
    def images(self) -> dict[Camera, Pixels]:
        """The images that are present, RGB first."""
        return {camera: image for camera in CAMERAS if (image := getattr(self, camera)) is not None}

    @property
    def bounds(self) -> Box | None:
        """The part of the reference image that some camera covers."""
        if self.reference_bounds is not None:
            return self.reference_bounds
        return next((self.compute_extent(camera) for camera in self.images), None)

    def compute_extent(self, camera: Camera) -> Box | None:
        """Return the box of the image of `camera` in the reference camera's pixels."""
        height, width = getattr(self, camera).shape[:2]
        to_reference = None if camera == self.reference else get_pixel_transform(self.mapping, self.reference)
        return transform_box(Box(0, 0, width, height), to_reference)

    def covers_box(self, box: Box) -> bool:
        """Return False if there is no image, or only the secondary camera's and the center of `box` is outside it."""
        secondary = get_other_camera(self.reference)
        if self.reference in self.images or secondary not in self.images:
            return bool(self.images)
        camera_box = self._transform_to_camera(box, secondary)
        height, width = self.images[secondary].shape[:2]
        return camera_box is not None and bool(0 <= camera_box.centre[0] < width and 0 <= camera_box.centre[1] < height)

    def is_blank_at(self, box: Box) -> bool:
        """Return whether every image is blank, as a whole and around `box`, as from a camera that is warming up."""
        for camera, image in self.images.items():
            camera_box = self._transform_to_camera(box, camera)
            if camera_box is not None and (not self.thumbnails[camera]().blank or has_detail(image, camera_box)):
                return False
        return True

    def validate_start_box(self, box: Box) -> None:
        """Raise `InputError` if `box` is outside the image, or the image is blank there."""
        bounds = self.reference_bounds
        if bounds and self.reference in self.images:
            box.validate((round(bounds.width), round(bounds.height)))
        if self.covers_box(box) and self.is_blank_at(box):
            raise InputError("the image on which the box was drawn is blank; is the camera warming up, or covered?")

    def _transform_to_camera(self, box: Box, camera: Camera) -> Box | None:
        return box if camera == self.reference else transform_box(box, get_pixel_transform(self.mapping, camera))
