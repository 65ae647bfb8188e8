# VisAdj in the paper's form, on SpaceNet. It needs a GPU, and is untested at full scale.
# The paper gives no settings for roads: these are its authors' for drawings, with SAM-Road++'s window.
model:
  window: 256
  normalisation: 8-bit
  encoder: {name: sam-vit-b, lora_rank: 8, either_band_order: false}
  decoder: {widths: [64, 128, 256], feature_stride: 16, coord_conv: true}
  nodes: {junction_radius: 8, road_radius: 16, temperature: 0.2}
  head:
    sampler: asns-paper
    geometry: paper
    neighbours: 12
    pool: 64
    width: 256
    edge_width: 128
    path_width: 32
    heads: 8
    topology_tokens: 16
    layers: 3
steps: 30000
batch_size: 64
learning_rate: 0.001
encoder_learning_rate: 0.0001
validate_every: 1000
loader_workers: 8
augmentation: {turn: 0, colour: 0, artefacts: 0, occlusion: 0}
losses:
  node: 1
  edge: 10
  coverage: 1
  cross_entropy: 0.5
  squared_error: 0.5
  dice: 0
  focal_alpha: 0.5
  focal_gamma: 0.5
  smoothing: 0.2
  coverage_form: paper
# `matching: hungarian` is the paper's, and suits drawings. On roads it breaks edges.
labels: {matching: snap, radius: 8, teacher_forcing: 0.15, node_noise: 0.1}
