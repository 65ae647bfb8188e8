# Step 3 of 3: the VisAdj head, on the frozen model of starter-recall.yaml (give it with --init).
model:
  views: 3
  zoom: 1.5
  head: {kind: visadj}
parts: head
steps: 3000
batch_size: 4
learning_rate: 0.002
validate_every: 500
balance: 0.35
augmentation: {occlusion: 0.3, artefacts: 0.1, scale: 1.35, shadows: 0.15}
labels: {teacher_forcing: 0.02}
set_aside: ["11278720_15", "17278960_15", "24478825_15", "26429275_15", "20429005_15"]
