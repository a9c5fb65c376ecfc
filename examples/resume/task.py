"""The small task that all the scripts here train on: 48 samples, a model with dropout."""

import torch

EPOCHS, BATCH_SIZE, SAVE_EVERY = 3, 8, 4  # an epoch has six steps


def dataset():
    generator = torch.Generator().manual_seed(1)
    inputs = torch.randn(48, 16, generator=generator)
    return torch.utils.data.TensorDataset(inputs, (inputs.sum(1) > 0).long())


def model():
    layers = torch.nn.Linear(16, 64), torch.nn.ReLU(), torch.nn.Dropout(0.1), torch.nn.Linear(64, 2)
    return torch.nn.Sequential(*layers)
