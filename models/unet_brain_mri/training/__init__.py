"""Training and fine-tuning the UNet."""
