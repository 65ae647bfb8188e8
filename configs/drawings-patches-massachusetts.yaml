# Aerial patches of 128 px, as in US-Cities. Start from the roads model, with --init starter.
model:
  task: adjacency
  window: 128
  normalisation: 8-bit
  nodes: {along_roads: false, junction_radius: 8}
  head: {neighbours: 12, pool: 24, reach: 192, path: straight, path_samples: 12, strip: 8}
steps: 500
batch_size: 4
learning_rate: 0.002
encoder_learning_rate: 0.0002
validate_every: 500
losses: {bend: 0}
labels: {node_sigma: 3.5, road_sigma: 2.5, radius: 8, teacher_forcing: 0.15}
pictures: {fresh: 4, memory: 64}
