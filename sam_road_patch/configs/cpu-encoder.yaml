# Between the decoder and the heads of cpu.yaml: tunes the encoder's last eight blocks. Use it with --fit maps.
DATASET: spacenet
DATA_DIR: spacenet
TRAIN_SPLIT: train
VAL_SPLIT: validation
SEED: 0

SAM_VERSION: vit_b
SAM_CKPT_PATH: facebook/sam-vit-base
PATCH_SIZE: 256
FREEZE_ENCODER: false
FROZEN_BLOCKS: 4
MIN_ROAD_SHARE: 0.015
MAPS: {dice: true, augment: true}

BATCH_SIZE: 2
DATA_WORKER_NUM: 0
EPOCH_WINDOWS: 70
TRAIN_EPOCHS: 11  # Upstream divides the learning rate by 10 after epoch 9.
BASE_LR: 0.001
ENCODER_LR_FACTOR: 0.08
TOPO_SAMPLE_NUM: 2  # no head runs

INFER_BATCH_SIZE: 3
INFER_PATCHES_PER_EDGE: 3
SAMPLE_MARGIN: 0
ITSC_THRESHOLD: 0.04
ROAD_THRESHOLD: 0.15
TOPO_THRESHOLD: 0.35
ITSC_NMS_RADIUS: 8
ROAD_NMS_RADIUS: 16
NEIGHBOR_RADIUS: 64
MAX_NEIGHBOR_QUERIES: 16
DROP_SHORTCUTS: true
