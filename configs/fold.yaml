# The model on which `eval.heads` compares graph heads. Give release 0.4.0's starter with --init: it has seen none of
# the held-out tiles, which include all of Châteaugiron.
model: {normalisation: local, views: 1, zoom: 1}
interpolate_weights: false

stages:
  - name: fold
    model:
      head: {kind: skeleton}
    exclude: &held_out
      [chateaugiron_00, chateaugiron_01, chateaugiron_02, chateaugiron_10, chateaugiron_11, chateaugiron_12,
       chateaugiron_22, pardubice_11, pardubice_west_10, "11278720_15", "17278960_15", "24478825_15", "26429275_15",
       "20429005_15"]
    steps: 2200
    learning_rate: 0.0012
    encoder_learning_rate: 0.0006
    balance: 0
    tries: 2
    validate_every: 550
    augmentation: {turn: 0.8, scale: 1.3, colour: 0.8, artefacts: 0.05, occlusion: 0.1, shadows: 0.1}
    export: false
    tune_thresholds: false

  - name: head
    init: fold
    model:
      head: {kind: visadj}
    parts: head
    exclude: *held_out
    steps: 500
    learning_rate: 0.003
    augmentation: {turn: 0.8, scale: 1.3, colour: 1.1, artefacts: 0.05, occlusion: 0.35, shadows: 0.25}
