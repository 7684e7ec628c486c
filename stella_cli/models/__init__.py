"""PyTorch models: sensor tokenizers and the heads that score labels."""
