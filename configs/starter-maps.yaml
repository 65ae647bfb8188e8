# A road model trained on a CPU, step 1 of 3: the encoder and the decoder.
model:
  encoder: {name: resnet18-lite}
  head: {kind: skeleton}
steps: 12000
batch_size: 4
learning_rate: 0.003
encoder_learning_rate: 0.0012
weight_decay: 0.05
warmup: 0.01
validate_every: 500
balance: 0.45
compile: true
# Two validation tiles are too few to tune thresholds on.
set_aside: ["11278720_15", "17278960_15", "24478825_15", "26429275_15", "20429005_15"]
