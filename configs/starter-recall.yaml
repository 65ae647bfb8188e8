# Step 2 of 3: the model of starter-maps.yaml (give it with --init), on harder crops.
steps: 13000
learning_rate: 0.002
encoder_learning_rate: 0.001
weight_decay: 0.05
warmup: 0.02
validate_every: 500
balance: 0.3
tries: 8
seed: 1
compile: true
augmentation: {turn: 0.8, scale: 1.45, squeeze: 1.3, shadows: 0.3, colour: 1.15, occlusion: 0.2}
losses: {foreground: 3, dice: 0.7}
set_aside: ["11278720_15", "17278960_15", "24478825_15", "26429275_15", "20429005_15"]
