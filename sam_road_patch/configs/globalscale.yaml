# Global-Scale, for either head: the US-Cities settings, with fewer of its 16 times longer epochs. Not tuned.
DATASET: globalscale
DATA_DIR: globalscale
TRAIN_SPLIT: train
VAL_SPLIT: validation
SEED: 0

SAM_VERSION: vit_b
SAM_CKPT_PATH: facebook/sam-vit-base
PATCH_SIZE: 512
FREEZE_ENCODER: false

BATCH_SIZE: 16
DATA_WORKER_NUM: 2
TRAIN_EPOCHS: 12  # Upstream divides the learning rate by 10 after epoch 9.
BASE_LR: 0.001
ENCODER_LR_FACTOR: 0.1
TOPO_SAMPLE_NUM: 512

INFER_BATCH_SIZE: 16
INFER_PATCHES_PER_EDGE: 16
SAMPLE_MARGIN: 35
# Starting values. Choose yours with inferencer.py --search-thresholds.
ITSC_THRESHOLD: 0.242
ROAD_THRESHOLD: 0.404
TOPO_THRESHOLD: 0.443
ITSC_NMS_RADIUS: 8
ROAD_NMS_RADIUS: 16
NEIGHBOR_RADIUS: 64
MAX_NEIGHBOR_QUERIES: 16
DROP_SHORTCUTS: true
