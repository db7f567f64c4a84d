"""The embedder: the first blocks of MobileNetV3-Small, as trained on ImageNet, pooled in horizontal stripes."""

import cv2
import numpy as np
import timm
import torch
from torch import nn
from torch.nn import functional

MODEL_NAME = "mobilenetv3_small_100.lamb_in1k"
WIDTH, HEIGHT = 64, 128
STRIDE = 16
STRIPE_COUNT = 4
COLUMN_WEIGHTS = (0.3, 1.0, 1.0, 0.3)
"""The outer columns of a box are mostly background."""


class Embedder(nn.Module):
    """From BGR crops of 0 to 255 to unit vectors. Each channel is standardised, or the mean would dominate a cosine."""

    def __init__(self):
        super().__init__()
        model = timm.create_model(MODEL_NAME, pretrained=True)
        self.backbone = nn.Sequential(model.conv_stem, model.bn1, *model.blocks[:4])
        self.register_buffer("column_weights", torch.tensor(COLUMN_WEIGHTS))
        self.register_buffer("pixel_mean", 255 * torch.tensor(model.pretrained_cfg["mean"]).flip(0).reshape(3, 1, 1))
        pixel_std = 255 * torch.tensor(model.pretrained_cfg["std"]).reshape(3, 1, 1)
        model.conv_stem.weight.data = (model.conv_stem.weight.data / pixel_std).flip(1)
        self.standardise = nn.BatchNorm2d(48, affine=False, momentum=None)

    def forward(self, crops):
        maps = self.backbone(crops - self.pixel_mean) * self.column_weights
        stripes = functional.avg_pool2d(maps, (HEIGHT // STRIPE_COUNT // STRIDE, WIDTH // STRIDE))
        return functional.normalize(self.standardise(stripes).flatten(1))


@torch.no_grad()
def create_embedder(photos, seed, crop_count=512):
    """Return an `Embedder` that is standardised over `crop_count` random crops of the uint8 BGR `photos`."""
    random = np.random.default_rng(seed)
    crops = []
    for _ in range(crop_count):
        photo = photos[random.integers(len(photos))]
        height, width = random.integers(16, 150, 2)
        top, left = (random.integers(length - side) for length, side in zip(photo.shape, (height, width), strict=False))
        crops.append(cv2.resize(photo[top : top + height, left : left + width], (WIDTH, HEIGHT)))
    embedder = Embedder().eval()
    embedder.standardise.train()
    embedder(torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2).float())
    return embedder.eval()
