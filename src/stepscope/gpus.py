"""What common GPUs can do. docs/flops.md gives the sources of the makers' rates."""

import re
from typing import NamedTuple


class Peak(NamedTuple):
    flops_per_second: float  # Dense 16-bit matrix work, against which utilisation is usually stated.
    bytes_per_second: float | None


# The first that matches counts.
_PEAKS = {
    r"\bV100-PCIE": Peak(112e12, 900e9),
    r"\bV100-(SXM|DGXS)": Peak(125e12, 900e9),
    r"\bT4\b": Peak(65e12, None),
    r"\bA100-SXM4-40GB": Peak(312e12, 1555e9),
    r"\bA100-SXM4-80GB": Peak(312e12, 2039e9),
    r"\bA100\b": Peak(312e12, None),
    r"\bL4\b": Peak(121e12, 300e9),
    r"\bL40S\b": Peak(362e12, 864e9),
    r"\bH100 PCIe": Peak(756e12, 2000e9),
    r"\bH100 80GB HBM3": Peak(989e12, 3350e9),
    r"\bH200$": Peak(989e12, 4800e9),
    r"\bB200$": Peak(2250e12, 8000e9),
    r"\bMI210\b": Peak(181e12, 1600e9),
    r"\bMI300X\b": Peak(1307e12, 5300e9),
}


def half_precision(device_name: str) -> str | None:
    """The 16-bit type to give a GPU's tensor cores. None where it has none, or is not known."""
    if re.search(r"\b(A\d{1,4}G?|L\d{1,2}S?|G?[HB]\d{2,3}|RTX [3-9]\d[5-9]0|Ada|Blackwell)\b", device_name):
        return "bfloat16"
    return "float16" if re.search(r"\b(V100S?|T4|RTX|TITAN V)\b", device_name) else None


def peak_of(device_name: str | None) -> Peak | None:
    if device_name is None or "MIG" in device_name:  # A slice of a GPU has a share of its rates.
        return None
    return next((peak for pattern, peak in _PEAKS.items() if re.search(pattern, device_name)), None)
