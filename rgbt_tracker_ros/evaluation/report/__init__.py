"""Self-contained HTML reports. Importing this package loads Matplotlib and `Pipeline`, which takes about a second."""

from .pages import render_comparison_page, render_scores_page

__all__ = ["render_comparison_page", "render_scores_page"]
