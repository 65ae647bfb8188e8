# A large road model, for a GPU: DINOv2 ViT-B with all weights trained, and a wide decoder.
model:
  views: 2
  encoder: {name: dinov2-b}
  decoder: {widths: [96, 192, 256], attributes: true}
steps: 6000
batch_size: 16
learning_rate: 0.001
encoder_learning_rate: 0.00006
layer_decay: 0.85
weight_decay: 0.05
warmup: 0.04
validate_every: 1000
augmentation: {turn: 0.8, scale: 1.4, squeeze: 1.15, artefacts: 0.1, occlusion: 0.2, shadows: 0.2}
losses: {dice: 0.8}
