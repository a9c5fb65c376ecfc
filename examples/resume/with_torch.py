"""As in PyTorch's tutorial on a general checkpoint: model, optimizer and epoch, once an epoch."""

import os
import sys

import task
import torch

path = os.path.join(sys.argv[1], "checkpoint.pt")
torch.manual_seed(0)
model = task.model()
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
loader = torch.utils.data.DataLoader(task.dataset(), task.BATCH_SIZE, shuffle=True, num_workers=2)
first = 0
if os.path.exists(path):
    saved = torch.load(path, weights_only=True)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    first = saved["epoch"] + 1

for epoch in range(first, task.EPOCHS):
    for inputs, targets in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), targets).backward()
        optimizer.step()
    torch.save(
        {"epoch": epoch, "model": model.state_dict(), "optimizer": optimizer.state_dict()}, path
    )
