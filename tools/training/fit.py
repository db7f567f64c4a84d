"""The losses, and the training loop."""

from pathlib import Path

import torch
from batches import Batches
from clips import CURRENT, FIRST, OTHER, OTHER_AGAIN, RECENT
from network import Network
from torch.nn import functional

CLIPS_PER_STEP = 12
# The view that is searched, its first template, and its recent template.
TRIALS = torch.tensor(
    [
        (CURRENT, FIRST, RECENT),
        (RECENT, FIRST, CURRENT),
        (FIRST, RECENT, CURRENT),
        (OTHER, FIRST, RECENT),
        (OTHER_AGAIN, FIRST, OTHER),
    ]
)
FIRST_SEARCHED = 2
# The last trial of some clips is replaced by one of these.
RARE_TRIALS = torch.tensor([(CURRENT, FIRST, OTHER), (CURRENT, FIRST, FIRST), (OTHER_AGAIN, CURRENT, RECENT)])
# The second stage has more wrong locks, and among them some on the very background of the first template.
DRIFTED_TRIALS = torch.tensor([(OTHER_AGAIN, RECENT, OTHER), (OTHER, CURRENT, OTHER_AGAIN), (CURRENT, FIRST, OTHER)])


def compute_iou(a, b):
    common = (torch.minimum(a[:, 2:], b[:, 2:]) - torch.maximum(a[:, :2], b[:, :2])).clamp(min=0).prod(1)
    return common / ((a[:, 2:] - a[:, :2]).prod(1).abs() + (b[:, 2:] - b[:, :2]).prod(1) - common)


def losses(network, batch, drifted):
    count = CLIPS_PER_STEP
    features, keys, foreground = network.encode(batch.planes.flatten(0, 1))
    boxes = batch.boxes.flatten(0, 1)
    visible = batch.visible.flatten()
    trials = TRIALS[:, None].repeat(1, count, 1)
    trials[-1, :6] = RARE_TRIALS.repeat(2, 1)
    if drifted:
        trials[FIRST_SEARCHED, :9] = DRIFTED_TRIALS.repeat(3, 1)
    searched, first, recent = (trials * count + torch.arange(count)[:, None]).flatten(0, 1).unbind(1)
    is_target = torch.arange(5 * count) < OTHER * count
    # A recent template's box is the tracker's own, so the network must not learn to copy its errors.
    rough_boxes = boxes + 0.07 * torch.randn(boxes.shape) * torch.rand(len(boxes), 1) * 1.5
    recent_boxes = rough_boxes
    if drifted:
        # A tracker that has drifted believes that its box is right, and so marks the middle of the crop.
        recent_boxes = torch.where(torch.rand(len(boxes), 1) < 0.6, torch.tensor([-0.5, -0.5, 0.5, 0.5]), rough_boxes)
    queries = keys[searched]
    by_first = network.match(queries, keys[first], network.values(foreground, boxes)[first])
    by_recent = network.match(queries, keys[recent], network.values(foreground, recent_boxes)[recent])
    mask, edges, verdicts = network.head(features[searched], by_first, by_recent)

    shown = torch.where(is_target, ((visible - 0.1) / 0.3).clamp(0, 1), 1.0)
    same = torch.stack([is_target[searched] == is_target[each] for each in (first, recent)], 1) * shown[searched, None]
    exists = is_target | batch.is_object.repeat(5)
    boxed = exists[searched] & (same.amax(1) > 0)
    errors = (edges - boxes[searched])[boxed].abs()
    log_errors = verdicts[boxed, 3:] - 3
    masks = batch.masks.flatten(0, 1)
    binary_loss = functional.binary_cross_entropy_with_logits
    return {
        "overlap": 1 - compute_iou(edges[boxed], boxes[searched][boxed]).mean(),
        "edges": 3 * errors.mean(),
        "spread": 0.1 * (errors.detach() * (-log_errors).exp() + log_errors).mean(),
        "mask": 1.5 * binary_loss(mask, masks[searched] * boxed[:, None]),
        "foreground": 0.5 * functional.binary_cross_entropy(foreground, masks),
        "same": 0.7 * binary_loss(verdicts[:, :2], same),
        "visible": 0.3 * binary_loss(verdicts[boxed, 2], visible[searched][boxed]),
        "identity": 0.15 * identity_loss(network.embed(features, foreground, rough_boxes), shown),
    }


def identity_loss(embeddings, shown):
    """Views of a target must be nearer to each other than to their clip's other subject, or to another clip."""
    count = CLIPS_PER_STEP
    clip = torch.arange(count)
    total = 0
    for anchor, positive in ((CURRENT, FIRST), (FIRST, RECENT)):
        logits = 10 * embeddings[anchor * count + clip] @ embeddings.T
        rivals = torch.cat([logits[:, positive * count + clip], logits[:, OTHER * count :]], 1)
        hardest = torch.stack([logits[clip, view * count + clip] for view in (positive, OTHER, OTHER_AGAIN)], 1)
        each = functional.cross_entropy(rivals, clip, reduction="none") - hardest.log_softmax(1)[:, 0]
        total = total + (each * shown[anchor * count + clip] * shown[positive * count + clip]).mean() / 2
    return total


def fit(folder: Path, steps: int, seed: int, start: Network | None = None) -> Network:
    """Train on the clips in `folder`: from random weights, or on from `start` with boxes that have drifted."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(seed)
    drifted = start is not None
    batches = Batches(folder, seed, drifted)
    network = (start or Network()).to(memory_format=torch.channels_last)
    # Muon suits the inner matrices, and reaches a given loss in fewer steps than Adam does.
    inner = [
        each for name, each in network.named_parameters() if each.ndim > 1 and not name.startswith(("maps", "ver"))
    ]
    others = [each for each in network.parameters() if all(each is not matrix for matrix in inner)]
    adam = torch.optim.AdamW(others, weight_decay=0.0, fused=True)
    momenta = [torch.zeros_like(each) for each in inner]
    means = {}
    for step in range(steps):
        rate = (2e-3 if drifted else 4e-3) * min((step + 1) / 100, 1, 0.01 + (1 - step / steps) / 0.7)
        adam.param_groups[0]["lr"] = rate
        parts = losses(network, batches.draw(CLIPS_PER_STEP), drifted)
        network.zero_grad()
        sum(parts.values()).backward()
        adam.step()
        for weight, momentum in zip(inner, momenta, strict=True):
            muon_step(weight, momentum, rate)
        means = {name: 0.99 * means.get(name, part.item()) + 0.01 * part.item() for name, part in parts.items()}
        if step % 500 == 499:
            print(step + 1, *(f"{name} {mean:.3f}" for name, mean in means.items()), flush=True)
            torch.save(network.state_dict(), folder / "checkpoint.pt")
    return network


@torch.no_grad()
def muon_step(weight, momentum, rate):
    """Step along the momentum with its singular values brought near 1 (Muon, by Jordan et al.).

    PyTorch's own Muon takes no convolution kernels, and works in bfloat16, which most processors run slowly.
    """
    momentum.lerp_(weight.grad, 0.07)
    update = weight.grad.lerp(momentum, 0.93).flatten(1)
    update = update / (update.norm() + 1e-9)
    for _ in range(5):
        gram = update @ update.T
        update = 3.4445 * update + (2.0315 * gram @ gram - 4.775 * gram) @ update
    weight.mul_(1 - 0.04 * rate)
    weight.sub_(update.reshape(weight.shape), alpha=0.2 * rate * max(update.shape) ** 0.5)
