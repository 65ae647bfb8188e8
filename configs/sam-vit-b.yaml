# A pretrained SAM encoder, tuned with LoRA, under the default VisAdj head. Slow without a GPU.
model:
  encoder: {name: sam-vit-b, lora_rank: 16}
steps: 5000
encoder_learning_rate: 0.0005
