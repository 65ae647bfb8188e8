# A faster starter, for one pass: prunes the model in --init, and distils a DINOv2 teacher's maps and features into it.
# It needs a GPU, and model-labelled imagery in the data.
model:
  normalisation: local
  views: 1
  encoder: {name: resnet18-slim}
  decoder: {attributes: true}
  head: {kind: skeleton}
batch_size: 192
learning_rate: 0.002
encoder_learning_rate: 0.0015
weight_decay: 0.05
validate_every: 1000
loader_workers: 12
max_cached_pixels: 1000000000
interpolate_weights: false
export: false
tune_thresholds: false
augmentation: {turn: 0.8, scale: 1.4, squeeze: 1.15, colour: 1.0, artefacts: 0.1, occlusion: 0.2, shadows: 0.2}
losses: {dice: 0.8}
tries: 1

stages:
  - name: pruned
    steps: 500
    compile: true

  - name: teacher
    model:
      views: 2
      encoder: {name: dinov2-b}
      decoder: {widths: [96, 192, 256]}
    model_labels: []
    steps: 2000
    batch_size: 48  # at 16, an H200 is idle half of the time
    learning_rate: 0.001
    encoder_learning_rate: 0.0001
    layer_decay: 0.85
    warmup: 0.04

  - name: student
    init: pruned
    teacher: teacher
    teacher_fraction: 0.2
    steps: 12000
    hard_negative_fraction: 0.05
    seed: 1
    compile: true

  - name: head
    init: student
    model:
      head: {kind: visadj}
    model_labels: []
    parts: head
    augmentation: {colour: 1.2, artefacts: 0.05, occlusion: 0.4, shadows: 0.3}
    steps: 2000
    batch_size: 16
    learning_rate: 0.003
    weight_decay: 0.02
    export: true
    tune_thresholds: true
