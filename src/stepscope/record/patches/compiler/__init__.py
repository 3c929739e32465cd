"""Wrappers on `torch.compile`. They look on, and change nothing that is compiled or cached."""
