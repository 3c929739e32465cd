"""Hands each launch's time to the layers that it works for."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from stepscope.link.nesting import rows_of
from stepscope.link.window import Charges, Compiled, Kernel, Layer
from stepscope.read.trace import NONE, Indices, Mask


def heaviest_layers(compiled: Compiled, layer: Indices) -> Indices:
    """A span has one layer, which for a fused kernel is the one with the largest share."""
    heaviest = [max(shares, key=shares.__getitem__) for shares in map(shares_by_layer, compiled.kernels)]
    found = np.array([*heaviest, NONE], dtype=np.int32).take(compiled.kernel)
    return np.where(found == NONE, layer, found)


def shares_by_layer(kernel: Kernel) -> dict[int, float]:
    """By the innermost layer of each part. NONE stands for no layer."""
    shares: dict[int, float] = defaultdict(float)
    for part in kernel.parts:
        shares[part.layers[-1] if part.layers else NONE] += part.share
    return shares or {NONE: 1.0}


def spread(group: Indices, sizes: list[int]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Repeats each item for every piece of its group. Gives its place, and the piece's among all groups' pieces."""
    counts = np.array(sizes, dtype=np.intp)
    item = np.repeat(np.arange(len(group)), counts[group])
    within = np.arange(len(item)) - (np.cumsum(counts[group]) - counts[group])[item]
    return item, (np.cumsum(counts) - counts)[group][item] + within


def shared_charges(
    charges: Charges, compiled: Compiled, is_work: Mask, is_backward: Mask, layers: list[Layer], called: set[int]
) -> Charges:
    """`is_work` has the launches' own rows, and the device's."""
    is_cut = is_work[charges.row] & (compiled.kernel[charges.row] != NONE)
    cut, kept = rows_of(is_cut), rows_of(~is_cut)
    backward = is_backward[charges.row[cut]]
    outer = np.where(backward, charges.backward_scope[cut], charges.forward_scope[cut])
    keys, group = np.unique(compiled.kernel[charges.row[cut]].astype(np.int64) << 32 | outer + 1, return_inverse=True)
    scopes, numbers = list(charges.scopes), {frozenset[int](): NONE}
    sizes, shares, numbered = [], list[float](), []
    for key in keys.tolist():
        around = scopes[(key & 0xFFFFFFFF) - 1] if key & 0xFFFFFFFF else frozenset()
        by_scope: dict[frozenset[int], float] = defaultdict(float)
        for part in compiled.kernels[key >> 32].parts:
            by_scope[_scope(around, part.layers, layers, called)] += part.share
        by_scope = by_scope or {around: 1.0}
        sure = frozenset.intersection(*by_scope)
        sizes.append(len(by_scope))
        shares += by_scope.values()
        for members in (each for scope in by_scope for each in (scope, scope - sure)):
            if members not in numbers:
                numbers[members] = len(scopes)
                scopes.append(members)
            numbered.append(numbers[members])
    item, piece = spread(group.astype(np.int32), sizes)
    scope, estimated = np.array(numbered, dtype=np.int32).reshape(-1, 2)[piece].T
    cut, backward = cut[item], backward[item]
    return Charges(
        row=charges.row[np.append(kept, cut)],
        ns=np.append(charges.ns[kept], np.rint(charges.ns[cut] * np.array(shares)[piece]).astype(np.int64)),
        forward_scope=np.append(charges.forward_scope[kept], np.where(backward, charges.forward_scope[cut], scope)),
        backward_scope=np.append(charges.backward_scope[kept], np.where(backward, scope, np.int32(NONE))),
        estimated_scope=np.append(charges.estimated_scope[kept], estimated),
        scopes=scopes,
    )


def _scope(around: frozenset[int], calls: tuple[int, ...], layers: list[Layer], called: set[int]) -> frozenset[int]:
    """As for eager calls, names add the containers, and all that is above a call with no caller."""
    members = set(around)
    for call in calls:
        has_caller, layer = bool(members), call
        members.add(call)
        while (layer := layers[layer].parent) != NONE and not (has_caller and layer in called):
            members.add(layer)
    return frozenset(members)
