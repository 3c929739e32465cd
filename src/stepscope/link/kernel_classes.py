"""What a kernel does, as far as its name tells."""

import re
from functools import lru_cache

from stepscope.link.roles import Role, roles_of
from stepscope.read.trace import Kind

# The first that matches counts: cuDNN names convolutions after matrix products, and its helpers after both.
_CLASSES = {
    category: re.compile(pattern, re.IGNORECASE)
    for category, pattern in {
        "optimizer": r"multi_tensor_apply|fused_(adam|sgd|lamb)",
        "layout": r"n(chw|hwc)Ton(chw|hwc)|^(batched_)?transpose|CatArray|reshape_and_cache",
        "attention": r"flash|fmha|attention|attn|sdpa",
        "normalisation": r"(batch|layer|group|instance|rms)_?norm|\bbn_(fw|bw)|GammaBeta|RowwiseMoments",
        "softmax": r"softmax",
        "pooling": r"pool(?!ed)",
        "convolution": r"conv(?!ert|ers)|[dw]grad|fprop|winograd|[sh]\d*cudnn|cask_cudnn|cutlass_cudnn|^igemm_|im2col"
        r"|col2im|xdlops_bwd_weight",
        "matrix": r"(?<!fb)gemm|gemv|matmul|^Cijk_|nvjet|\bdot_kernel|^triton_tem",
        "indexing": r"embedding(?<!rotary_embedding)|(?<!with_)index|gather|scatter",
        "fourier": r"fft",
        "sorting": r"sort|topk",
        "reduction": r"reduce|scan|^triton_(red|per)",
        "elementwise": r"elementwise|pointwise|dropout|^triton_poi",
    }.items()
}
ARITHMETIC = ("matrix", "convolution", "attention")

# NVIDIA names the instruction's shape (s884, h16816) or its family, and AMD the matrix instruction (MI16x16, xdl).
_ON_TENSOR_CORES = re.compile(
    r"[shdi](884|1688|16816|16832|8816)|tensorop|tensor\d+x\d+|[whig]mma|tf32|nvjet|warpgroupsize|OpClassTensorOp"
    r"|flash|fmha|sdpa|attn_fwd|_MI\d+x\d+|xdl|mfma|^igemm_\w+_gtcx"
)
_SINGLE_PRECISION = re.compile(
    r"sgemm|scudnn|f32f32_f32f32\w*ffma|[dw]grad\w*_engine\w*<float|winograd_nonfused.*<float|gemm(SN|k1)\w*<float"
)
_OFF_TENSOR_CORES = re.compile(r"simt|ffma|[hdcz]gemm|gemv|dot_kernel")


@lru_cache(maxsize=4096)
def category_of(name: str) -> str:
    if Role.COLLECTIVE_KERNEL in roles_of(name, Kind.KERNEL):
        return "communication"
    # Template arguments and the operators that Inductor fused name other classes, so the rest is read first.
    function = re.split("<|_fused_(?=.*\\d$)", name.removeprefix("void "), maxsplit=1)[0]
    for text in (function, name):
        for category, pattern in _CLASSES.items():
            if pattern.search(text):
                return category
    return "other"


def on_tensor_cores(name: str) -> bool | None:
    """None for a kernel that could use them, but whose name does not say."""
    category = category_of(name)
    if category not in ARITHMETIC:
        return None if category == "other" else False
    if _ON_TENSOR_CORES.search(name):
        return True
    return False if _SINGLE_PRECISION.search(name) or _OFF_TENSOR_CORES.search(name) else None


def may_be_arithmetic(name: str) -> bool:
    """A kernel of the user's own, as in Triton, has a name that tells nothing."""
    return category_of(name) in (*ARITHMETIC, "other")


def is_plain_fp32(name: str) -> bool:
    """Matrix or convolution work in single precision, off the tensor cores."""
    return category_of(name) in ARITHMETIC and not on_tensor_cores(name) and bool(_SINGLE_PRECISION.search(name))
