"""``torchrun --standalone --nproc-per-node=2 with_torchrun.py FOLDER``: DDP, saved by rank 0."""

import os
import sys

import task
import torch
from torch import distributed

from loaderproof import StatefulDataLoader

path = os.path.join(sys.argv[1], "checkpoint.pt")
distributed.init_process_group("gloo")
rank, ranks = distributed.get_rank(), distributed.get_world_size()
torch.manual_seed(rank)
model = torch.nn.parallel.DistributedDataParallel(task.model())
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
sampler = torch.utils.data.DistributedSampler(dataset := task.dataset())
loader = StatefulDataLoader(dataset, task.BATCH_SIZE // ranks, sampler=sampler, num_workers=1)
first = step = 0
if os.path.exists(path):
    saved = torch.load(path, weights_only=True)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    loader.load_state_dict(saved["ranks"][rank]["loader"])
    torch.set_rng_state(saved["ranks"][rank]["generator"])
    first, step = saved["epoch"], saved["step"]

for epoch in range(first, task.EPOCHS):
    sampler.set_epoch(epoch)
    for inputs, targets in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), targets).backward()
        optimizer.step()
        if (step := step + 1) % task.SAVE_EVERY == 0:
            own = {"loader": loader.state_dict(), "generator": torch.get_rng_state()}
            distributed.all_gather_object(of_all := [None] * ranks, own)
            if rank == 0:
                saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                torch.save(saved | {"ranks": of_all, "epoch": epoch, "step": step}, path + ".new")
                os.replace(path + ".new", path)
distributed.destroy_process_group()
