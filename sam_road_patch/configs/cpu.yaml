# A few SpaceNet chips on a CPU, for the decoder or either head. The encoder is frozen: each window is encoded once.
DATASET: spacenet
DATA_DIR: spacenet
TRAIN_SPLIT: train
VAL_SPLIT: validation
SEED: 0

SAM_VERSION: vit_b
SAM_CKPT_PATH: facebook/sam-vit-base
PATCH_SIZE: 256
FREEZE_ENCODER: true
WINDOW_POOL: 600
CACHE_EMBEDDINGS: auto
MIN_ROAD_SHARE: 0.015
MAPS: {dice: true}
SEGMENTATION_STAGES: [cpu, cpu-encoder]

BATCH_SIZE: 4
DATA_WORKER_NUM: 0
EPOCH_WINDOWS: 200
TRAIN_EPOCHS: 11  # Upstream divides the learning rate by 10 after epoch 9.
BASE_LR: 0.002
ENCODER_LR_FACTOR: 0.1
TOPO_SAMPLE_NUM: 128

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
# A small training set yields low probabilities, so the grid is low.
THRESHOLD_SEARCH:
  junction: [0.04, 0.15]
  road: [0.06, 0.1, 0.15, 0.25]
  edge: [0.1, 0.2, 0.35, 0.5, 0.7, 0.85]
