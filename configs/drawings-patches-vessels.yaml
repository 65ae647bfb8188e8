# Patches of 256 px from scans of vessels, as in OCTA500.
model:
  task: adjacency
  window: 256
  normalisation: 8-bit
  encoder: {name: narrow, either_band_order: false}
  decoder: {widths: [32, 32, 32]}
  nodes: {along_roads: false, junction_radius: 8}
  head: {neighbours: 12, pool: 24, reach: 200, path: straight, path_samples: 12, strip: 8}
steps: 1000
batch_size: 2
learning_rate: 0.005
encoder_learning_rate: 0.005
validate_every: 500
losses: {bend: 0}
labels: {node_sigma: 3.0, road_sigma: 1.5, radius: 8, teacher_forcing: 0.15}
pictures: {fresh: 2, memory: 64, validation: 32}
