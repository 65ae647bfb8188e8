# The encoder and decoder that the heads of small-cities.yaml share. Use it with --fit maps.
DATASET: cityscale
DATA_DIR: cityscale
TRAIN_SPLIT: train
VAL_SPLIT: validation
SEED: 0

SAM_VERSION: vit_b
SAM_CKPT_PATH: facebook/sam-vit-base
PATCH_SIZE: 256
FREEZE_ENCODER: false
MIN_ROAD_SHARE: 0.015
MAPS: {dice: true, augment: true}

BATCH_SIZE: 24
DATA_WORKER_NUM: 5
EPOCH_WINDOWS: 2400
TRAIN_EPOCHS: 11  # Upstream divides the learning rate by 10 after epoch 9.
BASE_LR: 0.002
ENCODER_LR_FACTOR: 0.05
TOPO_SAMPLE_NUM: 2  # no head runs

INFER_BATCH_SIZE: 25
INFER_PATCHES_PER_EDGE: 5
SAMPLE_MARGIN: 0
ITSC_THRESHOLD: 0.15
ROAD_THRESHOLD: 0.15
TOPO_THRESHOLD: 0.35
ITSC_NMS_RADIUS: 8
ROAD_NMS_RADIUS: 16
NEIGHBOR_RADIUS: 64
MAX_NEIGHBOR_QUERIES: 16
DROP_SHORTCUTS: true
