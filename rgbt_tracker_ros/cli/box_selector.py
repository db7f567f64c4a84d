"""Box selection with a mouse. It uses Matplotlib, since pip's headless OpenCV cannot open a window."""

from __future__ import annotations

from typing import Any

from matplotlib import pyplot
from matplotlib.patches import Rectangle
from matplotlib.widgets import RectangleSelector

from ..core.errors import InputError
from ..core.geometry import Box
from ..output.drawing import BgrImage

_INSTRUCTIONS = "Drag a box around each target. Backspace removes the last, Enter tracks, Esc cancels."
_MIN_SIDE_PX = 2


def select_boxes(image: BgrImage) -> list[Box]:
    """Return the boxes that the user draws on `image`. Raises `InputError` if there are none, or no display."""
    figure, axes = pyplot.subplots(num="rgbt-tracker")
    boxes: list[Box] = []
    is_accepted = False

    def add_box(press: Any, release: Any) -> None:
        left, right = sorted(round(float(event.xdata), 1) for event in (press, release))
        top, bottom = sorted(round(float(event.ydata), 1) for event in (press, release))
        if min(right - left, bottom - top) >= _MIN_SIDE_PX:
            boxes.append(Box(left, top, right - left, bottom - top))
            axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color="lime", gid="selected"))
            figure.canvas.draw_idle()

    def handle_key(event: Any) -> None:
        nonlocal is_accepted
        if event.key == "backspace" and boxes:
            boxes.pop()
            [patch for patch in axes.patches if patch.get_gid() == "selected"][-1].remove()
            figure.canvas.draw_idle()
        elif event.key in ("enter", "escape"):
            is_accepted = event.key == "enter"
            pyplot.close(figure)

    try:
        if figure.canvas.required_interactive_framework is None:
            raise InputError(
                "--select needs a display, and Tk or Qt for Matplotlib (apt install python3-tk, or this package's "
                "extra `gui`). Otherwise, write a frame with `rgbt-tracker export --from S --to S`, and pass --box"
            )
        height, width = image.shape[:2]
        # With this extent, the axes' coordinates are those of a Box.
        axes.imshow(image[..., ::-1], extent=(0, width, height, 0))
        axes.set_title(_INSTRUCTIONS, fontsize="small")
        selector = RectangleSelector(axes, add_box)
        figure.canvas.mpl_connect("key_press_event", handle_key)
        pyplot.show(block=True)
        selector.disconnect_events()
    finally:
        pyplot.close(figure)
    if not (is_accepted and boxes):
        raise InputError("no target was selected")
    return boxes
