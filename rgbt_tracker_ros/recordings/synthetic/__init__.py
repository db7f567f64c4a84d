"""A simulated 3D yard, observed by an RGB and a thermal camera, with exact ground truth.

renderer = Renderer(scenes.hidden(seed=3))
frame, truth = renderer.frame(1.5), renderer.truth(1.5)
"""

from . import scenes
from .recording import SyntheticRecording
from .renderer import Renderer, TargetGroundTruth
from .scene_description import Occluder, Scene, SceneCamera, SceneDepth, SceneLidar, ThermalLevels, Walker

__all__ = [
    "Occluder",
    "Renderer",
    "Scene",
    "SceneCamera",
    "SceneDepth",
    "SceneLidar",
    "SyntheticRecording",
    "TargetGroundTruth",
    "ThermalLevels",
    "Walker",
    "scenes",
]
