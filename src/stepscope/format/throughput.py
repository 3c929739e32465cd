"""Arithmetic from tokens, for a running job and for its report alike."""

from stepscope.format.about import Tokens


def flops_for_a_token(tokens: Tokens, trains: bool) -> float | None:
    """Two for each weight in forward, and four more for each that learns. Attention's scores come on top."""
    return tokens["weights"] and 2 * tokens["weights"] + 4 * tokens["trained_weights"] * trains
