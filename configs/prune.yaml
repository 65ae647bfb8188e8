# Prunes the model in --init, and distils the starter into it, for one pass. It writes no graph head.
model: {views: 1, encoder: {name: resnet18-slim}, head: {kind: skeleton}}
teacher: starter
teacher_fraction: 0.25
losses: {dice: 0.8, teacher_maps: 1.0, teacher_features: 0.5}
steps: 700
batch_size: 12
learning_rate: 0.0004
encoder_learning_rate: 0.0004
weight_decay: 0.0
validate_every: 250
tries: 1
max_cached_pixels: 1000000000
augmentation: {turn: 0.8, scale: 1.4, squeeze: 1.15, colour: 1.0, artefacts: 0.1, occlusion: 0.2, shadows: 0.2}
export: false
tune_thresholds: false
