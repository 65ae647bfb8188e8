# Adds road classes and bridges to a model (give it with --init), and continues its graph head on degraded crops.
model:
  normalisation: local
  decoder: {attributes: true}
parts: head-and-attributes
steps: 2000
tune_thresholds: false  # the maps are unchanged, and new thresholds validate no better
learning_rate: 0.0015
validate_every: 600
balance: 0.1
tries: 2
augmentation: {turn: 0.8, scale: 1.3, squeeze: 1.15, colour: 1.1, artefacts: 0.05, occlusion: 0.35, shadows: 0.25}
losses: {road_class: 0.3, bridge: 0.5}
