"""Each layer's communication, and how much of it computing hides."""

from typing import NamedTuple

import numpy as np

from stepscope.analysis.host import on_training_threads
from stepscope.analysis.intervals import covered, length_within, subtraction, without_overlap
from stepscope.link.nesting import rows_of
from stepscope.link.roles import Role
from stepscope.link.window import Window
from stepscope.read.trace import DEVICE_WORK, NONE, Indices, Times


class Exchanges(NamedTuple):
    row: Indices  # That says which step each is in.
    scope: Indices  # As in `Charges`.
    exposed_ns: Times
    hidden_ns: Times


def exchanges_of(window: Window) -> Exchanges:
    """With a GPU they are its kernels. With none, they are the training thread's waits, and the threads of gloo."""
    trace, charges = window.trace, window.charges
    on_device = np.isin(trace.kind[charges.row], DEVICE_WORK)
    communicates = window.communicates[charges.row]
    scope = np.where(charges.backward_scope != NONE, charges.backward_scope, charges.forward_scope)
    if (chosen := communicates & on_device).any():
        rows, computing = charges.row[chosen], covered(trace, charges.row[on_device & ~communicates])
        order = np.argsort(rows, kind="stable")
        rows, scope, ns = rows[order], scope[chosen][order], charges.ns[chosen][order]
        start, end = without_overlap(trace.start[rows], trace.end[rows])
        exposed_ns = np.minimum(end - start - length_within(computing, start, end), ns)
        return Exchanges(rows, scope, exposed_ns, ns - exposed_ns)
    rows, scope, ns = charges.row[communicates], scope[communicates], charges.ns[communicates]
    hidden_ns, order = np.zeros_like(ns), np.argsort(rows, kind="stable")
    rows, scope, ns = rows[order], scope[order], ns[order]
    is_request = window.has(Role.COLLECTIVE_REQUEST, rows=rows)
    transfers = rows_of(window.has(Role.COLLECTIVE_ON_HOST))
    if is_request.any() and len(transfers):
        working = charges.row[~communicates & ~on_device & ~window.has(Role.PAUSE, rows=charges.row)]
        working = working[on_training_threads(window, working.astype(np.int64))]
        computing = subtraction(covered(trace, working), covered(trace, rows))
        # A transfer begins as soon as it is asked for, on a thread of its own.
        requests = np.flatnonzero(is_request)
        asked_by = requests[np.maximum(np.searchsorted(rows[requests], transfers) - 1, 0)]
        np.add.at(hidden_ns, asked_by, length_within(computing, trace.start[transfers], trace.end[transfers]))
    return Exchanges(rows, scope, ns, hidden_ns)
