"""pin_memory=True feeding a training step on an accelerator."""

import itertools
import time

import torch
from torch import nn

from bench.contenders import loader_class
from bench.readings import Figures
from bench.workloads import WORKLOADS


def _model() -> nn.Module:
    widths = [3, 64, 128, 256, 512]
    layers = [
        layer
        for narrow, wide in itertools.pairwise(widths)
        for layer in (nn.Conv2d(narrow, wide, 3, 2, 1), nn.BatchNorm2d(wide), nn.ReLU())
    ]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 10))


def measure(contender: str, steps: int) -> Figures:
    """No figures if there is no accelerator. The first half of the steps warms up."""
    if not torch.accelerator.is_available():
        return {}
    place = torch.accelerator.current_accelerator()
    dataset, size = WORKLOADS["images"].dataset(), WORKLOADS["images"].batch_size
    batches = iter(loader_class(contender)(dataset, size, num_workers=2, pin_memory=True))
    model = _model().to(place)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(2):
        began, waited = time.perf_counter(), 0.0
        for _ in range(steps // 2):
            asked = time.perf_counter()
            batch = next(batches)
            waited += time.perf_counter() - asked
            images, labels = (part.to(place, non_blocking=True) for part in batch)
            loss = nn.functional.cross_entropy(model(images), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            loss.item()  # waits for the device, as logging does
    count = steps // 2
    return {"steps/s": count / (time.perf_counter() - began), "wait ms/step": waited / count * 1e3}
