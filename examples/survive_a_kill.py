"""Trains a small classifier twice. The second time a worker is killed in mid-epoch.

    python examples/survive_a_kill.py                       # torch's loader: the run ends
    loaderproof run -- python examples/survive_a_kill.py    # the same weights as with no fault

Nothing here knows of loaderproof.
"""

import multiprocessing
import signal

import torch
from torch.utils.data import DataLoader, Dataset


class Spirals(Dataset):
    """Two spirals, with fresh noise each time a point is read."""

    def __init__(self, kills):
        self.kills_left = multiprocessing.RawValue("i", kills)

    def __len__(self):
        return 1024

    def __getitem__(self, index):
        if index == 500 and self.kills_left.value:
            self.kills_left.value -= 1
            signal.raise_signal(signal.SIGKILL)  # as the OOM killer would
        label, radius = index % 2, torch.tensor(0.2 + index / len(self))
        angle = 5 * radius + label * torch.pi
        return radius * torch.stack([angle.cos(), angle.sin()]) + 0.03 * torch.randn(2), label


def train(kills):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(2, 64), torch.nn.ReLU(), torch.nn.Linear(64, 2))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    loader = DataLoader(Spirals(kills), batch_size=32, shuffle=True, num_workers=2)
    for _ in range(5):
        for points, labels in loader:
            loss = torch.nn.functional.cross_entropy(model(points), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    print(f"{kills} workers killed: final loss {loss.item():.6f}")
    return torch.nn.utils.parameters_to_vector(model.parameters())


if __name__ == "__main__":
    same = torch.equal(train(kills=0), train(kills=1))
    print("The weights are the same." if same else "The weights differ.")
    raise SystemExit(not same)
