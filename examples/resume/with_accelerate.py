"""accelerate's ``save_state`` and ``skip_first_batches``, with a seedable sampler."""

import os
import sys

import task
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.utils import set_seed

folder = sys.argv[1]
set_seed(0)
accelerator = Accelerator(
    cpu=True, dataloader_config=DataLoaderConfiguration(use_seedable_sampler=True)
)
model = task.model()
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
loader = torch.utils.data.DataLoader(task.dataset(), task.BATCH_SIZE, shuffle=True, num_workers=2)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
step = max((int(name.removeprefix("step_")) for name in os.listdir(folder)), default=0)
if step:
    accelerator.load_state(f"{folder}/step_{step}")
first, done = divmod(step, len(loader))

for epoch in range(first, task.EPOCHS):
    loader.set_epoch(epoch)
    batches = accelerator.skip_first_batches(loader, done) if epoch == first and done else loader
    for inputs, targets in batches:
        optimizer.zero_grad()
        accelerator.backward(torch.nn.functional.cross_entropy(model(inputs), targets))
        optimizer.step()
        if (step := step + 1) % task.SAVE_EVERY == 0:
            accelerator.save_state(f"{folder}/step_{step}")
