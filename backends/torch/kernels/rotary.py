"""Norms and rotates queries and keys, and writes keys and values to their pages, in one launch."""

import torch
import triton
import triton.language as tl

from backends.cache.kinds import PAGE
from backends.ops.protocol import Attention, Heads
from backends.torch.kernels.gpu import Gpu
from backends.torch.kernels.norm import inverse_rms
from backends.torch.kernels.primitives import indices, load_sum, rows_per_program


def rotate_and_write(
    gpu: Gpu,
    qkv: torch.Tensor,
    heads: Heads,
    attention: Attention[torch.Tensor],
    cos_sin: torch.Tensor | None,
    slots: torch.Tensor,
    query_factors: torch.Tensor | None = None,
) -> torch.Tensor:
    """Returns the queries. `heads` counts those in `qkv`, which may lack some kinds."""
    parts, rows, width = qkv.shape
    queries = gpu.empty(rows, heads.query_heads, heads.dim)
    padded_dim = triton.next_power_of_2(heads.dim)
    tile_rows = rows_per_program(padded_dim, 512)
    query_norm = attention.query_norm
    key_norm = attention.key_norm
    value_norm = attention.value_norm
    gpu.launch(
        _rotate_and_write,
        (triton.cdiv(rows, tile_rows), width // heads.dim),
        qkv=qkv,
        cos_sin=cos_sin,
        slots=slots,
        query_norm=query_norm.weight if query_norm else None,
        key_norm=key_norm.weight if key_norm else None,
        value_norm=value_norm.weight if value_norm else None,
        query_factors=query_factors,
        queries=queries,
        parts=parts,
        rows=rows,
        layer=attention.cache.index if attention.cache else 0,
        query_heads=heads.query_heads,
        kv_heads=heads.kv_heads,
        query_epsilon=float(query_norm.epsilon if query_norm else 0),
        key_epsilon=float(key_norm.epsilon if key_norm else 0),
        value_epsilon=float(value_norm.epsilon) if value_norm else None,
        OTHER_COLUMNS=qkv.stride(1) - width,
        PAGE=PAGE,
        PAIRS=0 if cos_sin is None else cos_sin.shape[2],
        DIM=heads.dim,
        PADDED_DIM=padded_dim,
        ROWS=tile_rows,
    )
    return queries


@triton.jit(do_not_specialize=["parts", "rows", "layer", "query_heads", "kv_heads"])
def _rotate_and_write(
    qkv: tl.tensor,
    cos_sin: tl.tensor,
    slots: tl.tensor,
    query_norm: tl.tensor,
    key_norm: tl.tensor,
    value_norm: tl.tensor,
    query_factors: tl.tensor,
    queries: tl.tensor,
    parts: tl.tensor,
    rows: tl.tensor,
    layer: tl.tensor,
    query_heads: tl.tensor,
    kv_heads: tl.tensor,
    query_epsilon: tl.tensor,
    key_epsilon: tl.tensor,
    value_epsilon: tl.tensor,
    OTHER_COLUMNS: tl.constexpr,
    PAGE: tl.constexpr,
    PAIRS: tl.constexpr,
    DIM: tl.constexpr,
    PADDED_DIM: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row = indices(0, ROWS)[:, None]
    head = tl.program_id(1)
    column = tl.arange(0, PADDED_DIM)[None, :]
    is_query = head < query_heads
    is_value = head >= query_heads + kv_heads
    is_row = row < rows
    mask = is_row & (column < DIM)
    page = tl.load(slots + row * 2, is_row, 0)
    place = tl.load(slots + row * 2 + 1, is_row, 0)

    stride = (query_heads + 2 * kv_heads) * DIM + OTHER_COLUMNS
    source = qkv + row * stride + head * DIM
    # Element i turns with element i + PAIRS, and the rest of a head stays as it is.
    turns = mask & (column < 2 * PAIRS) & ~is_value
    partner = tl.where(column < PAIRS, column + PAIRS, column - PAIRS)
    values = load_sum(source + column, mask, parts, rows, stride)
    partners = load_sum(source + partner, turns, parts, rows, stride)

    if query_norm is not None:
        values, partners = _norm(
            values, partners, partner, query_norm, query_epsilon, is_query, DIM
        )
    if key_norm is not None:
        is_key = ~is_query & ~is_value
        values, partners = _norm(values, partners, partner, key_norm, key_epsilon, is_key, DIM)
    if value_norm is not None:
        values, _ = _norm(values, partners, partner, value_norm, value_epsilon, is_value, DIM)
    if cos_sin is not None:
        angles = cos_sin + row * 2 * PAIRS + column % PAIRS
        cos = tl.load(angles, turns, 1.0)
        sin = tl.load(angles + PAIRS, turns, 0.0)
        values = values * cos + partners * tl.where(column < PAIRS, -sin, sin)
    if query_factors is not None:
        values *= tl.load(query_factors + row, is_row & is_query, 1.0)

    result = values.to(queries.dtype.element_ty)
    if is_query:
        tl.store(queries + (row * query_heads + head) * DIM + column, result, mask)
    else:  # in a page, a layer's value heads follow its key heads, as they do in `qkv`
        page_head = layer * 2 * kv_heads + head - query_heads
        target = page.to(queries.dtype) + (page_head * PAGE + place) * DIM + column
        tl.store(target, result, mask & (page != 0))


@triton.jit
def _norm(
    values: tl.tensor,
    partners: tl.tensor,
    partner: tl.tensor,
    weight: tl.tensor,
    epsilon: tl.tensor,
    applies: tl.tensor,
    DIM: tl.constexpr,
) -> tl.tuple:
    column = tl.arange(0, values.shape[1])[None, :]
    scale = inverse_rms(values, DIM, epsilon)
    normed = values * scale * tl.load(weight + column, column < DIM, 0.0)
    normed_partners = partners * scale * tl.load(weight + partner, partner < DIM, 0.0)
    return tl.where(applies, normed, values), tl.where(applies, normed_partners, partners)
