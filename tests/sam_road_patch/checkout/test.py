import argparse

from dataset import SatMapDataset, graph_collate_fn
from lightning.pytorch import Trainer
from model import SAMRoadplus
from torch.utils.data import DataLoader
from utils import load_config

parser = argparse.ArgumentParser()
for flag in ("--config", "--checkpoint"):
    parser.add_argument(flag)
args = parser.parse_args()
config = load_config(args.config)
loader = DataLoader(SatMapDataset(config, is_train=False), collate_fn=graph_collate_fn)
Trainer(logger=False).test(SAMRoadplus(config), loader, args.checkpoint)
