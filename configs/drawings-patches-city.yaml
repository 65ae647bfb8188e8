# Binary road patches of 64 px, as in Toulouse.
model:
  task: adjacency
  window: 64
  normalisation: 8-bit
  encoder: {name: narrow}
  decoder: {widths: [32, 32, 32], feature_stride: 4, ink: true}
  nodes: {along_roads: false, junction_radius: 3, refine_radius: 2}
  head: {neighbours: 8, pool: 16, reach: 96, path: straight, path_samples: 12, strip: 4}
steps: 1000
batch_size: 16
learning_rate: 0.005
encoder_learning_rate: 0.005
validate_every: 500
losses: {foreground: 1.0, bend: 0}
labels: {node_sigma: 1.5, road_sigma: 1.0, radius: 4, teacher_forcing: 0.15, node_noise: 0.3}
pictures: {fresh: 4, memory: 2000}
