"""The Trainer of transformers, with ``save_steps`` and ``resume_from_checkpoint``."""

import sys

import task
import torch
from transformers import Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = task.model()

    def forward(self, inputs, labels):
        return {"loss": torch.nn.functional.cross_entropy(self.model(inputs), labels)}


set_seed(0)
arguments = TrainingArguments(
    sys.argv[1],
    num_train_epochs=task.EPOCHS,
    per_device_train_batch_size=task.BATCH_SIZE,
    learning_rate=0.01,
    save_steps=task.SAVE_EVERY,
    dataloader_num_workers=2,
    use_cpu=True,
    disable_tqdm=True,
)
rows = [{"inputs": inputs, "labels": label} for inputs, label in task.dataset()]
trainer = Trainer(Classifier(), arguments, train_dataset=rows)
trainer.train(resume_from_checkpoint=get_last_checkpoint(sys.argv[1]))
