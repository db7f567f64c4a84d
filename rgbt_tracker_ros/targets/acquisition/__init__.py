"""Start boxes from the images alone: for `acquire.mode`, for a click, and for a truncated target."""
