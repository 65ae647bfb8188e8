# The drawings starter, stage 2 of 3: fine-tunes the maps of stage 1 (give those with --init) against false nodes.
model:
  task: adjacency
  head: {kind: skeleton}
steps: 4200
batch_size: 8
learning_rate: 0.003
encoder_learning_rate: 0.003
warmup: 0.02
validate_every: 1000
compile: true
export: false
seed: 1
losses: {foreground: 1.0, cross_entropy: 4.0, peak: 3.0}
labels: {node_sigma: 1.8}
pictures: {fresh: 1, memory: 400, crop: 192, paper_style: 0.1, networkx_style: 0.1, validation: 64}
