"""What a span is for. This is decided here from its kind and name, and nothing later matches names."""

import re
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepscope.format import window as ours
from stepscope.read.trace import Kind, Mask, Trace

_SPAN = (Kind.OPERATOR, Kind.ANNOTATION)  # Early files call every annotation an operator, as torch does our marks.
_OPERATOR, _CALL, _COPY = (Kind.OPERATOR,), (Kind.RUNTIME,), (Kind.COPY,)
_ATTENTION = "_scaled_dot_product_(flash|efficient|cudnn|fused)_attention(_for_cpu|_overrideable)?"


def _aten(names: str) -> tuple[tuple[Kind, ...], str]:
    return _OPERATOR, f"^aten::({names})$"


class Role(Enum):
    """Each value is the kinds of span that can have the role, and a pattern that is found in their names."""

    STEP = (*_SPAN, Kind.OTHER), rf"^{ours.STEP_PREFIX}\d{{1,18}}$"
    PHASE = _SPAN, f"^{ours.PHASE_PREFIX}"
    PAUSE = _SPAN, f"^{ours.PAUSE_LABEL}$"
    LAYER_CALL = (*_SPAN, Kind.PYTHON), rf"^({ours.LAYER_PREFIX}\d|nn\.Module: |\[pl\]\[module\])"
    GRADIENT_MARK = _SPAN, f"^{ours.GRADIENT_PREFIX}"
    GRAPH_MARK = _SPAN, rf"^{ours.GRAPH_PREFIX}\d{{1,9}}$"
    CODE_MARK = _SPAN, rf"^{ours.CODE_PREFIX}\d{{1,9}}$"
    LAUNCH_MARK = _SPAN, rf"^{ours.LAUNCH_PREFIX}\d{{1,9}} "
    LABEL = _SPAN, rf"^({ours.SPAN_PREFIX}|\[pl\])"  # Of `stepscope.span`, or of Lightning's.
    BOOKKEEPING = _SPAN, rf"^({ours.PARTIAL_LABEL}|Optimizer\.\w+#|enumerate\(Data)"
    WRAPPER = (
        _SPAN,
        r"^DistributedDataParallel\.|CompiledFxGraph|^Torch-Compiled Region|^Pregraph bytecode|^AOTDispatcher",
    )
    GENERATED_CODE = _SPAN, "CompiledFxGraph"
    COMPILING = _SPAN, r"\(dynamo_timed\)$|^entire_frame_compile"

    FETCH = _SPAN, r"^enumerate\(DataLoader\)#|^\[pl\]\[profile\].*_next$"
    FETCH_FROM_WORKERS = _SPAN, "_MultiProcessingDataLoaderIter"
    FETCH_IN_PROCESS = _SPAN, "_SingleProcessDataLoaderIter"
    UPDATE = _SPAN, r"^Optimizer\.step#"
    ZERO_GRAD = _SPAN, r"^Optimizer\.zero_grad#"
    BACKWARD = (
        (*_SPAN, Kind.PYTHON),
        r"^\W*backward\W*$|^\[pl\].*Strategy\]\w+\.backward$|/_tensor\.py\(\d+\): backward$",
    )
    AFTER_BACKWARD = _SPAN, r"^torch\.distributed\.ddp\.reducer::copy_bucket_to_grad$"
    NODE = _OPERATOR, "^autograd::engine::evaluate_function: "
    # Before torch 1.10 a node had only this span. Since then it lies inside the other.
    NODE_FUNCTION = _OPERATOR, r"Backwards?\d*$|^torch::autograd::"
    INDEXING_BACKWARD = _OPERATOR, r"(Select|Slice|Index|IndexSelect|Narrow|Gather)Backward\d*$"
    ACCUMULATION = _OPERATOR, "AccumulateGrad$"

    COLLECTIVE_KERNEL = (Kind.KERNEL,), (
        r"(?i)nccl|rccl|nvshmem|mscclpp|oneccl|userbuffers_|cross_device_reduce|deep_ep::(?!layout|\w+::get_dispatch)"
        r"|(one|two)_shot_all_?reduce|multimem_(all|one_shot|reduce)|symmetric_memory::"
    )  # fmt: skip
    COLLECTIVE_ON_HOST = _SPAN, "^(gloo|mpi):"  # These work on threads of their own.
    COLLECTIVE_LAUNCH = _SPAN, "^nccl:"
    COLLECTIVE_OPERATOR = _SPAN, "^(c10d::|_c10d_functional|record_param_comms$)"
    COLLECTIVE_REQUEST = _SPAN, f"^(?!{ours.WAIT_LABEL}$)c10d::"
    # What sharding does around its collectives: copying in and out, and waiting.
    SHARDING = _SPAN, r"^FSDP::(?!cast_|inputs_)|^FullyShardedDataParallel\._(pre|post)_|^symm_mem::(?!fused)"
    ALL_REDUCE_OPERATOR = _OPERATOR, "^c10d::allreduce_"

    # Freeing memory waits for the whole device.
    DEVICE_SYNC = _CALL, r"(Device|Ctx|Thread)Synchronize|^(cuda|hip|cuMem)Free(Host)?(_v\d+)?$"
    STREAM_SYNC = _CALL, "(Stream|Event|Queue|List)(Host)?Synchronize|ur(Queue|Event)(Finish|Wait)"
    STREAM_WAIT = _CALL, "StreamWaitEvent"
    LAUNCH = _CALL, "Launch"
    GRAPH_LAUNCH = _CALL, "GraphLaunch"
    COPY_CALL = _CALL, "Memcpy"
    ASYNCHRONOUS = _CALL, "Async"
    ALLOCATION = _CALL, r"^((cuda|hip)(Malloc(Host)?|HostAlloc|HostMalloc)|cuMem(Alloc|Create|Map|SetAccess))(_v\d+)?$"
    RELEASE = _CALL, r"^((cuda|hip)(Free|FreeHost|HostFree)|cuMem(Free|Unmap|Release))(_v\d+)?$"
    TO_DEVICE = _COPY, "HtoD"
    TO_HOST = _COPY, "DtoH"
    WITHIN_DEVICE = _COPY, "DtoD"
    PAGEABLE = _COPY, "Pageable"

    NAMESPACED = _OPERATOR, "::"
    TENSOR_OPERATOR = _aten(".*")
    # Moving a batch, reading a loss and what `record_function` once allocated do not begin a forward pass.
    NO_COMPUTATION = _OPERATOR, (
        r"^(aten::)?(to|_to_copy|copy_|pin_memory|_pin_memory|is_pinned|record_stream|item|_local_scalar_dense"
        r"|detach_?|empty\w*|zeros|zero_|fill_|ones_like|lift_fresh|set_|random_|resize_|as_strided)$"
    )  # fmt: skip
    COPY = _aten("copy_")
    SCALAR_READ = _aten("item|is_nonzero|_local_scalar_dense")
    NAN_TEST = _aten("isnan")
    ANY = _aten("_is_any_true|any")
    VIEW = _aten("t|view|_unsafe_view|transpose|permute|select|slice|expand|squeeze|unsqueeze")
    RANDOM = _aten("bernoulli_?|native_dropout|normal_?|uniform_|rand\\w*|multinomial")
    ZEROING = _aten("zero_|fill_")
    DENSE_EMBEDDING_BACKWARD = _aten("embedding_dense_backward|_embedding_bag_dense_backward")
    SPARSE = _aten(".*sparse.*")
    FOREACH = _aten("_foreach_.*")
    FUSED_UPDATE = _aten("_fused_(adam|adamw|sgd|adagrad)_?")

    PRODUCT = _aten("mm|bmm|mv|dot|_scaled_mm|_int_mm")
    ADDED_PRODUCT = _aten("(addmm|baddbmm|addbmm|addmv)_?|_addmm_activation")
    CONVOLUTION = _aten("_?convolution")
    CONVOLUTION_BACKWARD = _aten("convolution_backward")
    # Before torch 1.11 each library had its own, with an operator inside for each gradient.
    OLD_CONVOLUTION_BACKWARD = _aten("(cudnn|miopen)_convolution_backward")
    CONVOLUTION_GRADIENT = _aten("(cudnn|miopen)_convolution_backward_(input|weight)")
    ATTENTION = _aten(_ATTENTION)
    ATTENTION_BACKWARD = _aten(f"{_ATTENTION}_backward")
    RECURRENT_LAYER = _aten("mkldnn_rnn_layer")
    RECURRENT_LAYER_BACKWARD = _aten("mkldnn_rnn_layer_backward")
    # These do much arithmetic that their shapes do not tell.
    UNCOUNTED_ARITHMETIC = _OPERATOR, (
        r"^(aten::((_cudnn|miopen)_rnn(_backward)?|_(scaled_)?grouped_mm|_(flash|efficient)_attention_(for|back)ward)"
        r"|flash_attn\w*::.*|mkldnn::_(linear|convolution).*|mkl::_mkl_linear|triton_tem_.*)$"
    )  # fmt: skip


COMPILED_MARKS = (Role.GRAPH_MARK, Role.CODE_MARK, Role.LAUNCH_MARK)
LOOP_MARKS = (Role.STEP, Role.PHASE, Role.PAUSE, Role.LAYER_CALL, Role.GRADIENT_MARK, Role.BOOKKEEPING, *COMPILED_MARKS)
ARITHMETIC = (
    *(Role.PRODUCT, Role.ADDED_PRODUCT, Role.CONVOLUTION, Role.ATTENTION, Role.RECURRENT_LAYER),
    Role.UNCOUNTED_ARITHMETIC,
)
COLLECTIVES = (Role.COLLECTIVE_ON_HOST, Role.COLLECTIVE_LAUNCH, Role.COLLECTIVE_OPERATOR)
EXCHANGES = (Role.COLLECTIVE_LAUNCH, Role.COLLECTIVE_OPERATOR, Role.SHARDING)  # On the thread that asks for them.
_PATTERNS = {kind: [(role, re.compile(role.value[1])) for role in Role if kind in role.value[0]] for kind in Kind}


def roles_of(name: str, kind: Kind = Kind.OPERATOR) -> frozenset[Role]:
    return frozenset(role for role, pattern in _PATTERNS[kind] if pattern.search(name))


class Roles:
    """The roles of a trace's spans. `column` has a row for each, which points into `sets`."""

    def __init__(self, trace: Trace) -> None:
        pair = trace.name * np.int32(len(Kind)) + trace.kind
        occurs = np.zeros(len(trace.names) * len(Kind), np.bool_)
        occurs[pair] = True
        numbers: dict[frozenset[Role], int] = {}
        of_pair = np.zeros(len(occurs), np.uint16)
        for each in np.flatnonzero(occurs).tolist():
            roles = roles_of(trace.names[each // len(Kind)], Kind(each % len(Kind)))
            of_pair[each] = numbers.setdefault(roles, len(numbers))
        self.sets, self.column = list(numbers), of_pair.take(pair)

    def of(self, row: int) -> frozenset[Role]:
        return self.sets[int(self.column[row])]

    def __call__(self, *wanted: Role, rows: NDArray[Any] | slice = slice(None)) -> Mask:
        """Which spans, of all or of `rows`, have one of these roles."""
        fits, column = np.array([not roles.isdisjoint(wanted) for roles in self.sets]), self.column[rows]
        return fits.take(column) if fits.any() else np.zeros(len(column), np.bool_)
