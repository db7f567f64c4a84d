"""The refiner in PyTorch. Its embedding serves only as a training loss, and is not exported."""

import math

import torch
from torch import nn
from torch.nn import functional

SIDE = 48
CELLS = 12
AXIS = (torch.arange(CELLS) + 0.5) * 2 / CELLS - 1
Y, X = (each.flatten() for each in torch.meshgrid(AXIS, AXIS, indexing="ij"))
SHARPNESS = 14.0
NO_MATCH = 0.65
"""The cosine that a cell has with "nothing in the template", which competes with the template's cells."""


def block(inputs, outputs, kernel=3, stride=1, dilation=1):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, dilation * ((kernel - 1) // 2), dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def box_coordinates(boxes):
    """Each cell's x and y within each box, from -1 to 1, and how far it is inside, from 0 to 1."""
    centre = (boxes[:, :2, None] + boxes[:, 2:, None]) / 2
    half = (boxes[:, 2:, None] - boxes[:, :2, None]) / 2
    offsets = torch.stack([X, Y]) - centre
    inside = ((half - offsets.abs()) * CELLS / 2 + 0.5).clamp(0, 1).prod(1)
    return (offsets / half).unbind(1), inside


def rows(maps):
    """From batch × channels × rows × columns to batch × cells × channels."""
    return maps.permute(0, 2, 3, 1).flatten(1, 2)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem1 = block(4, 16, 4, 2)
        self.stem2 = block(16, 32, 4, 2)
        self.body1 = block(32, 32)
        self.body2 = block(32, 32, dilation=2)
        self.keys = nn.Conv2d(64, 25, 1)
        self.embedding = nn.Linear(3 * 64, 48)
        self.fuse = block(64 + 2 * 6 + 2, 32, 1)
        self.fine = block(32, 32)
        self.coarse1 = block(32, 48, stride=2)
        self.coarse2 = block(48, 48)
        self.coarse3 = block(48, 32, dilation=2)
        self.merged = block(32, 32)
        self.maps = nn.Conv2d(32, 9, 1)
        self.hidden = nn.Linear(9 * 32, 64)
        self.verdicts = nn.Linear(64, 7)

    def encode(self, planes):
        """Each cell's features, its unit key for matching, and the probability that it belongs to the subject."""
        brightness = planes[:, :1]
        standard = (brightness - brightness.mean((2, 3), keepdim=True)) / (
            brightness.std((2, 3), keepdim=True, correction=0) + 0.03
        )
        inputs = torch.cat([standard, 3 * planes], 1).contiguous(memory_format=torch.channels_last)
        early = self.stem2(self.stem1(inputs))
        features = torch.cat([early, self.body2(self.body1(early))], 1)
        keys = rows(self.keys(features))
        return rows(features), functional.normalize(keys[..., :-1], dim=2), keys[..., -1].sigmoid()

    def embed(self, features, foreground, boxes):
        """A unit vector that stands for the identity of what is in each box, pooled in three bands from the top."""
        (_, y), inside = box_coordinates(boxes)
        bands = (1 - (y[:, None] - torch.tensor([[-0.7], [0.0], [0.7]])).abs() / 0.7).clamp(min=0)
        weights = bands * (inside * foreground)[:, None]
        pooled = weights @ features / (weights.sum(2, keepdim=True) + 0.01)
        return functional.normalize(self.embedding(pooled.flatten(1)), dim=1)

    @staticmethod
    def values(foreground, boxes):
        """What each cell of a template tells the cells that match it."""
        (x, y), inside = box_coordinates(boxes)
        geometry = torch.stack([inside, 1 - inside, x * inside, y * inside, 0 * inside], 2)
        return geometry + (foreground * inside)[..., None] * torch.tensor([0.0, 0, 0, 0, 1])

    @staticmethod
    def match(queries, keys, values):
        """For each cell, the mean of the template's values by similarity, and the logarithm of its total similarity."""
        weights = (keys @ (SHARPNESS * queries).transpose(1, 2).contiguous()).exp_()
        sums = (values.transpose(1, 2).contiguous() @ weights).transpose(1, 2) * math.exp(-SHARPNESS * NO_MATCH)
        total = 1 + sums[..., :1] + sums[..., 1:2]
        return torch.cat([2 * sums / total, 0.3 * total.log()], 2)

    def head(self, features, by_first, by_recent):
        """The mask's logits, the box's edges from -1 to 1, and seven verdicts.

        The verdicts are the logits of "same as the first template", "same as the recent one" and the visible
        fraction, and then the logarithm of each edge's expected error.
        """
        places = torch.stack([X, Y], 1).expand(features.shape[0], -1, -1)
        cells = torch.cat([features, by_first, by_recent, places], 2).unflatten(1, (CELLS, CELLS)).permute(0, 3, 1, 2)
        fine = self.fine(self.fuse(cells))
        coarse = self.coarse3(self.coarse2(self.coarse1(fine)))
        maps = self.maps(self.merged(fine + functional.interpolate(coarse, scale_factor=2.0))).flatten(2)
        # Each edge is a soft choice among the cells, each of which votes for its own place plus an offset.
        votes = torch.stack([X, Y, X, Y]) + 0.25 * maps[:, 5:]
        edges = (maps[:, 1:5].softmax(2) * votes).sum(2)
        summary = rows(functional.avg_pool2d(coarse, 2)).flatten(1)
        return maps[:, 0], edges, self.verdicts(self.hidden(summary).relu())
