"""A docstring and a future import, which must stay first."""

from __future__ import annotations

import argparse
import os

import lightning.pytorch as pl
from dataset import SatMapDataset, graph_collate_fn
from lightning.pytorch.loggers import WandbLogger
from model import SAMRoadplus
from torch.utils.data import DataLoader
from utils import load_config

os.environ.update(CUDA_VISIBLE_DEVICES="")

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--config")
    parser.add_argument("--resume")
    parser.add_argument("--precision", default="16-mixed")
    args = parser.parse_args()
    config = load_config(args.config)
    net = SAMRoadplus(config)
    train_ds, val_ds = (SatMapDataset(config, is_train=flag) for flag in (True, False))
    loaders = [
        DataLoader(part, config.BATCH_SIZE, num_workers=config.DATA_WORKER_NUM, collate_fn=graph_collate_fn)
        for part in (train_ds, val_ds)
    ]
    pl.Trainer(
        max_epochs=config.TRAIN_EPOCHS, logger=WandbLogger(), num_sanity_val_steps=1, precision=args.precision
    ).fit(net, *loaders)
