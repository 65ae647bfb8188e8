# A model like the starter, from a teacher to the graph head. It needs a GPU, and model-labelled imagery in the data.
model:
  normalisation: local
  decoder: {attributes: true}
  head: {kind: skeleton}
weight_decay: 0.05
loader_workers: 12
max_cached_pixels: 1000000000
interpolate_weights: false
export: false
tune_thresholds: false
augmentation: {turn: 0.8, scale: 1.4, squeeze: 1.15, colour: 1.0, artefacts: 0.1, occlusion: 0.2, shadows: 0.2}
losses: {dice: 0.8}
tries: 1

stages:
  # The first three stages use none of the held-out tiles, so that those measure the models and compare the heads.
  - name: teacher
    model:
      views: 2
      encoder: {name: dinov2-b}
      decoder: {widths: [96, 192, 256]}
    model_labels: []
    exclude: &held_out
      [chateaugiron_00, chateaugiron_01, chateaugiron_02, chateaugiron_10, chateaugiron_11, chateaugiron_12,
       chateaugiron_22, pardubice_11, pardubice_west_10, AOI_2_Vegas_408, AOI_3_Paris_235, AOI_4_Shanghai_1227,
       AOI_4_Shanghai_1841, "11278720_15", "17278960_15", "24478825_15", "26429275_15", "20429005_15"]
    steps: 2000
    batch_size: 48  # at 16, an H200 is idle half of the time
    learning_rate: 0.001
    encoder_learning_rate: 0.0001
    layer_decay: 0.85
    warmup: 0.04
    validate_every: 1000

  - name: labels
    label_with: teacher

  - name: fold
    model_labels: [labels]
    exclude: *held_out
    steps: 4000
    batch_size: 256
    learning_rate: 0.004
    encoder_learning_rate: 0.0025
    validate_every: 2000
    compile: true

  - name: student
    init: fold
    model_labels: [labels, given]
    steps: 10000
    batch_size: 256
    learning_rate: 0.003
    encoder_learning_rate: 0.002
    warmup: 0.02
    validate_every: 2000
    hard_negative_fraction: 0.1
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
    validate_every: 1000
    export: true
    tune_thresholds: true
