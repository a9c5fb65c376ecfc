"""Lightning's ModelCheckpoint every few steps, and ``ckpt_path="last"``."""

import sys

import lightning
import task
import torch
from lightning.pytorch.callbacks import ModelCheckpoint


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = task.model()

    def training_step(self, batch, _):
        return torch.nn.functional.cross_entropy(self.model(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.01)


lightning.seed_everything(0, workers=True)
saving = ModelCheckpoint(sys.argv[1], every_n_train_steps=task.SAVE_EVERY, save_last=True)
trainer = lightning.Trainer(
    max_epochs=task.EPOCHS,
    callbacks=[saving],
    logger=False,
    enable_progress_bar=False,
    accelerator="cpu",
)
loader = torch.utils.data.DataLoader(task.dataset(), task.BATCH_SIZE, shuffle=True, num_workers=2)
trainer.fit(Classifier(), loader, ckpt_path="last")
