"""Run under torchrun: trains and tests each task, and saves each process's weights."""

import json
import os
import sys
from pathlib import Path

import torch

from shufflenet_backbone.training import Trainer
from tests.support import CONFIGS, succeed, train_arguments

folder, data = Path(sys.argv[1]), json.loads(sys.argv[2])
train = Trainer.train
for task in CONFIGS:

    def train_and_save(trainer, task=task):
        train(trainer)
        torch.save(dict(trainer.bare_model.named_parameters()), folder / f"{task}_{os.environ['RANK']}.pth")

    Trainer.train = train_and_save
    succeed(*train_arguments(task, data[task], folder / task, epochs=4, options=["model.backbone.frozen_stages=1"]))
    torch.distributed.barrier()
    succeed("test", folder / task / "best.pth", "--work-dir", folder / task)
