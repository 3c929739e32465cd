"""What `torch.compile` did, and what it made."""
