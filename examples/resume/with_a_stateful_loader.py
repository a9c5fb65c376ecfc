"""Saves in mid-epoch, with the loader's state: ``with_a_stateful_loader.py FOLDER [torchdata]``."""

import os
import sys

import task
import torch

if sys.argv[2:] == ["torchdata"]:
    from torchdata.stateful_dataloader import StatefulDataLoader
else:
    from loaderproof import StatefulDataLoader

path = os.path.join(sys.argv[1], "checkpoint.pt")
torch.manual_seed(0)
model = task.model()
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
loader = StatefulDataLoader(task.dataset(), task.BATCH_SIZE, shuffle=True, num_workers=2)
parts = {"model": model, "optimizer": optimizer, "loader": loader}
first = step = 0
if os.path.exists(path):
    saved = torch.load(path, weights_only=True)
    for name, part in parts.items():
        part.load_state_dict(saved[name])
    first, step = saved["epoch"], saved["step"]
    torch.set_rng_state(saved["generator"])

for epoch in range(first, task.EPOCHS):
    for inputs, targets in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), targets).backward()
        optimizer.step()
        if (step := step + 1) % task.SAVE_EVERY == 0:
            saved = {name: part.state_dict() for name, part in parts.items()}
            saved |= {"epoch": epoch, "step": step, "generator": torch.get_rng_state()}
            torch.save(saved, path + ".new")
            os.replace(path + ".new", path)  # so that a kill leaves the old one whole
