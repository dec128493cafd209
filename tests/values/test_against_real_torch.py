"""Counts, statistics and differences agree with torch, for every dtype and any view."""

import math

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from kit import inspect

import ckptdoctor
from ckptdoctor.values import blocks

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")
DTYPES = """
    bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 float16 bfloat16 float32 float64
    float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu
    complex32 complex64 complex128
""".split()  # noqa: SIM905
STORED = 400  # elements, enough for any of the views
VIEWS = st.tuples(
    st.lists(st.tuples(st.integers(0, 5), st.sampled_from([0, 1, 2, 3, 5, 12, 20])), max_size=4),
    st.integers(0, 40),
)
QUICK = settings(
    max_examples=12, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    """So that small views are split, and read piece by piece, as large ones are."""
    for name, size in (("BLOCK", 24), ("WINDOW", 128), ("LOCAL_GAP", 16)):
        monkeypatch.setattr(blocks, name, size)


def storage(name, seed):
    dtype, random = getattr(torch, name), torch.Generator().manual_seed(seed)
    if name == "bool":
        return torch.rand(STORED, generator=random) > 0.5
    if "int" in name or "float8" in name:  # any pattern of bits
        size = STORED * dtype.itemsize
        return torch.randint(256, (size,), generator=random, dtype=torch.uint8).view(dtype)
    numbers = torch.randn(STORED, 2, generator=random, dtype=torch.float64) * 100
    places = torch.randint(STORED, (seed % 3 * 30,), generator=random)
    for number, special in enumerate((math.nan, math.inf, -math.inf)):
        numbers[places[number::3], number % 2 * dtype.is_complex] = special
    return (torch.view_as_complex(numbers) if dtype.is_complex else numbers[:, 0].clone()).to(dtype)


def view_of(base, described):
    axes, start = described
    return base.as_strided([length for length, _ in axes], [step for _, step in axes], start)


def wide(tensor):
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64).flatten()


def assert_agrees(row, tensor):
    numbers = wide(tensor)
    nan = numbers.isnan()
    assert (row.nan, row.inf) == (int(nan.sum()), int((numbers.isinf() & ~nan).sum()))
    finite = numbers[numbers.isfinite()]
    finite = finite.abs() if finite.is_complex() else finite
    if not finite.numel():
        assert (row.min, row.max, row.mean, row.norm) == (None,) * 4
        return
    wanted = [float(each) for each in (finite.min(), finite.max(), finite.norm())]
    assert [row.min, row.max, row.norm] == pytest.approx(wanted, rel=1e-12)
    assert row.mean == pytest.approx(float(finite.mean()), abs=1e-12 * float(finite.abs().max()))


@pytest.mark.parametrize("dtype", DTYPES)
@QUICK
@given(seed=st.integers(0, 99), views=st.lists(VIEWS, min_size=3, max_size=3), is_zip=st.booleans())
def test_counts_and_statistics(dtype, seed, views, is_zip):
    base = storage(dtype, seed)
    saved = {f"v{n}": view_of(base, view) for n, view in enumerate(views)}
    saved |= {"whole": base, "tied": base}
    if dtype in ("complex64", "complex128"):
        saved["conjugated"] = saved["v0"].conj()
    if dtype in ("float16", "bfloat16", "float32", "float64"):
        saved["negated"] = torch._neg_view(saved["v0"])
    torch.save(saved, "a.pt", _use_new_zipfile_serialization=is_zip)
    file = inspect("a.pt", values=True, tensors=True)
    assert [row.key for row in file.tensors] == list(saved)
    for row in file.tensors:
        assert_agrees(row, saved[row.key])
    assert inspect("a.pt", values=True).values == file.values
    counts = {key: int(wide(tensor).isnan().sum()) for key, tensor in saved.items()}
    assert {each.key: each.found for each in file.values.nan} == {
        key: count for key, count in counts.items() if count
    }


@pytest.mark.parametrize("dtype", DTYPES)
@QUICK
@given(
    other=st.sampled_from([None, None, "float16", "bfloat16", "float64"]),
    seeds=st.tuples(st.integers(0, 5), st.integers(0, 5)),
    view=VIEWS,
    is_copied=st.booleans(),
    atol=st.sampled_from([0, 50, 1e4]),
    rtol=st.sampled_from([0, 0.5]),
)
def test_differences(dtype, other, seeds, view, is_copied, atol, rtol):
    one = view_of(storage(dtype, seeds[0]), view)
    second = view_of(storage(other or dtype, seeds[1]), view)
    if is_copied:  # the same shape, with its axes stored in the opposite order
        backwards = list(range(second.dim()))[::-1]
        second = second.permute(backwards).contiguous().permute(backwards)
    torch.save({"t": one, "tied": one}, "a.pt")
    torch.save({"t": second, "tied": second}, "b.pt")
    kind = torch.complex128 if one.is_complex() else torch.float64
    a, b = wide(one).to(kind), wide(second).to(kind)
    found = ckptdoctor.diff("a.pt", "b.pt", atol=atol, rtol=rtol)
    is_close = torch.allclose(a, b, atol=atol, rtol=rtol, equal_nan=True)
    assert (found.is_same, found.equal) == (is_close, 2 * is_close)
    if not is_close:
        change, both = found.changes["t"], a.isfinite() & b.isfinite()
        gaps = (a[both] - b[both]).abs()
        assert change.largest == pytest.approx(float(gaps.max()) if both.any() else 0, rel=1e-12)
        if a[both].any():
            assert change.relative == pytest.approx(float(gaps.norm() / a[both].norm()), rel=1e-12)
        else:
            assert change.relative is None
        assert change.not_finite == int((~both & ~torch.isclose(a, b, equal_nan=True)).sum())
    torch.save({"t": one.contiguous(), "tied": one}, "copy.pt")
    assert ckptdoctor.diff("a.pt", "copy.pt", deep=True).is_same


def test_quantized_and_sparse_tensors():
    base = torch.randn(6, 20, generator=torch.Generator().manual_seed(0))
    scales, zeros = torch.linspace(0.02, 0.1, 20), torch.arange(20)
    quantized = {
        "whole": torch.quantize_per_tensor(base, 0.05, 3, torch.qint8),
        "wide": torch.quantize_per_tensor(base, 1e-4, 0, torch.qint32)[1:, ::2],
        "channels": torch.quantize_per_channel(base, scales, zeros, 1, torch.quint8),
    }
    holed = base.relu().index_fill(0, torch.tensor([2]), math.nan)
    sparse = {"coo": holed.to_sparse(), "csr": holed.to_sparse_csr()}
    torch.save(quantized | sparse, "a.pt")
    rows = {row.key: row for row in inspect("a.pt", values=True, tensors=True).tensors}
    for key, tensor in quantized.items():
        wanted = tensor.dequantize()
        got = rows[key].min, rows[key].max, rows[key].norm
        real = [float(each) for each in (wanted.min(), wanted.max(), wanted.norm())]
        assert list(got) == pytest.approx(real, rel=1e-6)
    for key, tensor in sparse.items():
        assert_agrees(rows[key], tensor.values())
    torch.save({key: tensor.dequantize() for key, tensor in quantized.items()} | sparse, "b.pt")
    assert ckptdoctor.diff("a.pt", "b.pt", atol=1e-6).is_same
    rescaled = torch._make_per_tensor_quantized_tensor(quantized["whole"].int_repr(), 0.06, 3)
    moved = holed.roll(1, 1).to_sparse()
    torch.save(quantized | sparse | {"whole": rescaled, "coo": moved}, "c.pt")
    assert list(ckptdoctor.diff("a.pt", "c.pt", deep=True).changes) == ["whole", "coo"]


def test_extreme_numbers_neither_overflow_nor_vanish():
    saved = {
        "large": torch.full((100,), 1e300, dtype=torch.float64),
        "small": torch.full((100,), 1e-300, dtype=torch.float64),
        "half": torch.full((10_000,), 60_000.0).half(),
        "integers": torch.tensor([2**62 + 1, -(2**63)]),
        "packed": torch.tensor([0x21, 0xF7], dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
    }
    torch.save(saved, "a.pt")
    large, small, half, integers, packed = inspect("a.pt", values=True, tensors=True).tensors
    assert (large.norm, small.norm * 1e299, half.norm) == pytest.approx((1e301, 1, 6e6))
    assert (half.mean, integers.min, integers.max) == (60_000, -(2**63), 2**62 + 1)
    assert (packed.min, packed.max, packed.mean) == (-6, 6, 1.5 / 4)
    torch.save(saved | {"integers": torch.tensor([2**62, -(2**63)])}, "b.pt")
    assert ckptdoctor.diff("a.pt", "b.pt", atol=0.5).changes["integers"].largest == 1
