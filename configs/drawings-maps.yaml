# The drawings starter, stage 1 of 3: the encoder and the maps, on crops. Its model card has the commands.
model:
  task: adjacency
  window: 512
  normalisation: ink
  encoder: {name: narrow, either_band_order: false}
  decoder: {widths: [16, 48, 64], feature_stride: 16, ink: true}
  nodes: {along_roads: false, junction_radius: 7, refine_radius: 5, temperature: 0.3}
  head: {kind: skeleton}
steps: 6500
batch_size: 8
learning_rate: 0.005
encoder_learning_rate: 0.005
warmup: 0.02
validate_every: 1300
compile: true
losses: {foreground: 1.0, cross_entropy: 4.0}
labels: {node_sigma: 1.8}
pictures: {fresh: 1, memory: 400, crop: 192, paper_style: 0.12}
