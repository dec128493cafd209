"""`--cast` on every kind of tensor."""

import pytest
import specimens
import torch
from kit import convert, converted
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")


def cast(value, **casts):
    torch.save(value, "in.pt")
    return converted("in.pt", cast=casts, weights_only=False)


def test_parameters_are_cast_and_stay_tied():
    weight = nn.Parameter(torch.ones(2, 2))
    value = {"a": weight, "b": weight, "row": weight.detach()[1]}
    got = cast(value, float32="float64")
    assert type(got["a"]) is nn.Parameter and got["a"].requires_grad and got["a"] is got["b"]
    got["row"] += 1
    assert got["a"].dtype == torch.float64 and got["a"].tolist() == [[1, 1], [2, 2]]
    changes = convert("in.pt", "other.pt", cast={"float32": "float64"}).changes
    assert {change.key_path for change in changes} == {"a", "b", "row"}


def test_a_tensor_that_requires_a_gradient_stays_a_float():
    for value in (nn.Parameter(torch.ones(2)), specimens.labelled(nn.Parameter(torch.ones(2)))):
        torch.save({"w": value}, "in.pt")
        reason = convert("in.pt", cast={"float32": "int64"}, weights_only=False).reason
        assert reason.startswith("at w: this tensor requires a gradient")
    frozen = cast(nn.Parameter(torch.ones(2), requires_grad=False), float32="int64")
    assert type(frozen) is nn.Parameter and frozen.dtype == torch.int64


def test_indices_and_scales_keep_their_dtypes():
    counts = torch.tensor([[0, 2], [3, 0]])
    value = [counts.to_sparse(), counts.to_sparse_csr(), specimens.per_channel()]
    value.append(torch.nested.nested_tensor([counts[0], counts[1, :1]]))
    coo, csr, quantized, nested = cast(value, int64="int16", float64="float32")
    for sparse in (coo, csr):
        assert sparse.dtype == torch.int16 and sparse.to_dense().tolist() == counts.tolist()
    assert torch.equal(quantized.dequantize(), value[2].dequantize())
    assert nested.dtype == torch.int16 and [t.tolist() for t in nested.unbind()] == [[0, 2], [3]]


def test_each_tensor_is_cast_once_whatever_its_kind():
    value = [torch.ones(1), torch.ones(1).double(), torch.ones(1, device="meta")]
    value += [specimens.labelled(torch.ones(1)), nn.Parameter(torch.ones(1))]
    got = cast(value, float32="float64", float64="float32")
    assert [t.dtype.itemsize for t in got] == [8, 4, 8, 8, 8] and got[3].source == "teacher"
    changes = convert("in.pt", "other.pt", cast={"float32": "float16"}).changes
    assert [change.key_path for change in changes] == ["[0]", "[2]", "[3]", "[4]"]
