"""Compare both heads inside a checkout on a SpaceNet sample: the `cpu` config, scored on the validation split.

python eval/sam_road_heads.py CHECKOUT DATA OUT [--seeds 0 1 2]
"""

import argparse
from pathlib import Path

from sam_road_patch.table.run import run_table

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("checkout", "data", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    print(run_table(**vars(parser.parse_args()), config="cpu", split="validation"))
