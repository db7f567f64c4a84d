"""Image directories and videos: reading them as recordings, and exporting frames."""
