# The drawings starter, stage 3 of 3: the VisAdj head, on the frozen maps of stage 2 (give those with --init).
model:
  task: adjacency
  rotations: 4
  nodes: {temperature: 0.8}
  head:
    kind: visadj
    path: traced
    path_samples: 20
    strip: 5
    width: 32
    neighbours: 16
    pool: 255
    reach: 1500
    features: [visual, spatial, topology, strokes]
parts: head
steps: 5500
batch_size: 8
learning_rate: 0.002
warmup: 0.02
validate_every: 500
compile: true
losses: {coverage: 0.01, bend: 0, focal_gamma: 0}
labels: {radius: 8, teacher_forcing: 0}
pictures: {fresh: 2, memory: 1200, paper_style: 0.5, networkx_style: 0.06, validation: 300}
