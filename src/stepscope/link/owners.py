"""The layer that each span works for, in forward and in backward."""

from typing import NamedTuple

import numpy as np

from stepscope.link.compiled.sharing import heaviest_layers, shared_charges
from stepscope.link.nesting import less_children, look_up, nearest, rows_of
from stepscope.link.nodes import makers
from stepscope.link.roles import COLLECTIVES, EXCHANGES, Role, Roles
from stepscope.link.window import Charges, Compiled, Layer
from stepscope.read.trace import HOST_KINDS, NONE, Indices, Mask, Times, Trace


class Owners(NamedTuple):
    layer: Indices
    is_backward: Mask
    communicates: Mask
    charges: Charges
    forward_calls: Indices  # The rows of layers' calls, but for recomputation.
    outer_nodes: Indices  # The rows of the nodes that lie in no other node and in no layer's call.


def owners(
    trace: Trace,
    has: Roles,
    parent: Indices,
    is_node: Mask,
    layers: list[Layer],
    layer_of_name: Indices,
    work: Indices,
    launch: Indices,
    compiled: Compiled | None,
) -> Owners:
    """Ownership changes only at a few spans, here called holders. Every other span takes its holder's."""
    is_host = trace.of_kind(*HOST_KINDS)
    is_compiled = has(Role.GRAPH_MARK, Role.LAUNCH_MARK)
    is_holder = (
        is_node | is_compiled | is_host & ((layer_of_name != NONE).take(trace.name) | has(Role.PAUSE, Role.COMPILING))
    )
    is_exchange = _gradient_exchanges(has, parent, is_node) if layers else np.zeros_like(is_node)
    is_shared = has(*EXCHANGES) & is_host & ~is_exchange & bool(layers)
    is_holder |= is_exchange | is_shared
    rows = rows_of(is_holder)
    holder = look_up(np.cumsum(is_holder, dtype=np.int32) - 1, nearest(is_holder, parent))
    holder[work] = look_up(holder, launch)
    outer = look_up(holder, parent[rows])

    node, own_layer = is_node[rows], layer_of_name[trace.name[rows]]
    is_marker = has(Role.GRADIENT_MARK, rows=rows)
    is_call = (own_layer != NONE) & ~is_marker & ~is_shared[rows]
    in_backward = nearest(node, outer) != NONE
    in_backward |= nearest(is_shared[rows] & (own_layer != NONE) & (nearest(is_call, outer) == NONE), outer) != NONE

    # A node works for whatever its maker worked for, which in a double backward is another node.
    source = np.full(len(rows), NONE, dtype=np.int32)
    if layers:
        source[node] = look_up(holder, makers(trace, has, rows[node]))
        _name_accumulations(trace, has, rows, outer, node, is_marker, source)
    # These are of whatever is around them: compiled code until it is shared out, and an exchange that names no layer.
    is_part = (is_compiled | is_shared)[rows] & (own_layer == NONE)
    source[is_part] = outer[is_part]
    owner = nearest(own_layer != NONE, source)

    # A recomputation does not belong to the node that it happens to run in.
    caller = np.where(is_call & np.append(is_call, False)[outer], outer, np.int32(NONE))
    scope, scopes = _scopes(layers, own_layer, caller, is_call)
    is_forward_call = is_call & ~in_backward
    is_pause = ~(node | is_exchange[rows] | is_part) & (own_layer == NONE)
    forward_scope = look_up(scope, nearest(is_forward_call | is_pause, outer))
    communicates = nearest((is_shared | is_exchange)[rows], outer) != NONE
    forward_scope = np.where(communicates & ~in_backward, look_up(scope, owner), forward_scope)
    backward_scope = np.where(in_backward, look_up(scope, owner), np.int32(NONE))

    inner = rows_of(outer != NONE)
    charged = np.concatenate([np.arange(len(rows), dtype=np.int32), holder[work]])
    charges = Charges(
        row=np.concatenate([rows, work]),
        ns=np.concatenate([less_children(_lengths(trace, rows), inner, outer[inner]), _lengths(trace, work)]),
        forward_scope=look_up(forward_scope, charged),
        backward_scope=look_up(backward_scope, charged),
        estimated_scope=np.full(len(charged), NONE, dtype=np.int32),
        scopes=scopes,
    )
    layer, is_backward = look_up(look_up(own_layer, owner), holder), np.append(in_backward, False).take(holder)
    if compiled is not None:
        compiled.kernel[work] = look_up(compiled.kernel, launch)
        called = {*own_layer[is_call].tolist(), *compiled.call_layers.tolist()}
        charges = shared_charges(charges, compiled, has(Role.LAUNCH_MARK) | ~is_host, is_backward, layers, called)
        layer = heaviest_layers(compiled, layer)
    return Owners(
        layer=layer,
        is_backward=is_backward,
        communicates=np.append(communicates, False).take(holder) | has(Role.COLLECTIVE_KERNEL),
        charges=charges,
        forward_calls=rows[is_forward_call & ~is_compiled[rows]],
        outer_nodes=rows[node & (outer == NONE)],
    )


def _lengths(trace: Trace, rows: Indices) -> Times:
    return trace.end[rows] - trace.start[rows]


def _gradient_exchanges(has: Roles, parent: Indices, is_node: Mask) -> Mask:
    """DDP sends a bucket of many layers' gradients from inside the node of whichever came last. It is no layer's."""
    is_collective = has(*COLLECTIVES)
    if not is_collective.any():
        return is_collective
    return np.asarray(is_collective & np.append(has(Role.ACCUMULATION), False).take(nearest(is_node, parent)))


def _name_accumulations(
    trace: Trace, has: Roles, rows: Indices, outer: Indices, node: Mask, is_marker: Mask, source: Indices
) -> None:
    """AccumulateGrad has no sequence number. Our marker names it; else it follows the node that fed it at once."""
    accumulates = node & has(Role.ACCUMULATION, rows=rows)
    markers = rows_of(is_marker & np.append(accumulates, False)[outer])
    if len(markers):
        source[outer[markers]] = markers
        return
    nodes = rows_of(node)
    nodes = nodes[np.argsort(trace.thread[rows[nodes]], kind="stable")]
    follows = accumulates[nodes[1:]] & (np.diff(trace.thread[rows[nodes]]) == 0)
    source[nodes[1:][follows]] = nodes[:-1][follows]


def _scopes(
    layers: list[Layer], own_layer: Indices, caller: Indices, is_call: Mask
) -> tuple[Indices, list[frozenset[int]]]:
    """For each call and marker, the set of layers whose time includes its own.

    Those are its callers, so a shared layer counts where it ran. Names add containers, which are never called,
    and all that is above a call with no caller, such as a recomputation.
    """
    called = set(np.unique(own_layer[is_call]).tolist())
    scope = np.full(len(own_layer), NONE, dtype=np.int32)
    scopes: list[frozenset[int]] = []
    waiting = rows_of(own_layer != NONE)
    while len(waiting):
        outer_scope = look_up(scope, caller[waiting])
        is_ready = (caller[waiting] == NONE) | (outer_scope != NONE)
        ready, waiting = waiting[is_ready], waiting[~is_ready]
        pairs, index = np.unique(outer_scope[is_ready] * np.int64(len(layers)) + own_layer[ready], return_inverse=True)
        scope[ready] = index + len(scopes)
        for pair in pairs.tolist():
            outer, layer = divmod(pair, len(layers))
            members = {layer} if outer == NONE else {layer, *scopes[outer]}
            while (layer := layers[layer].parent) != NONE and (outer == NONE or layer not in called):
                members.add(layer)
            scopes.append(frozenset(members))
    return scope, scopes
