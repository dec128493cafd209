import io
import struct
import zipfile

import numpy
import pytest
import safetensors.numpy
import safetensors.torch
import values

from ckptdoctor.formats import npy


def codes(report):
    return [finding.code for finding in report.findings if finding.effect != "loads"]


def really(load, path):
    try:
        value = load(path)
    except Exception:
        return "fails"
    try:
        if isinstance(value, numpy.lib.npyio.NpzFile):
            dict(value)
    except Exception:
        return "unusable"
    return "loads"


def saved(save, *arrays, **named):
    stream = io.BytesIO()
    save(stream, *arrays, **named)
    return stream.getvalue()


def with_header(text, data=b"", version=2):
    return b"\x93NUMPY%c\0" % version + struct.pack("<I", len(text)) + text.encode() + data


@pytest.mark.parametrize("name", values.arrays())
def test_an_array_loads_whole_and_fails_without_its_last_byte(name, tmp_path, judged):
    path, data = tmp_path / "a.npy", saved(numpy.save, values.arrays()[name])
    path.write_bytes(data)
    assert (judged(path).verdict, judged(path).loader) == ("loads", "numpy.load")
    path.write_bytes(data[:-1])
    assert (really(numpy.load, path), codes(judged(path))) == ("fails", ["truncated"])


def test_a_nested_dtype_is_measured_to_the_byte(tmp_path, judged):
    dtype = numpy.dtype([("a", "u1"), (("title", "b"), [("c", "U3", (2, 2))])], align=True)
    path = tmp_path / "a.npy"
    numpy.save(path, numpy.zeros(3, dtype))
    assert judged(path).facts.tensors.bytes == 3 * dtype.itemsize


@pytest.mark.parametrize("save", [numpy.save, numpy.savez, numpy.savez_compressed])
def test_every_cut_fails(save, tmp_path, judged):
    path, data = tmp_path / "a", saved(save, numpy.arange(3))
    for size in range(1, len(data), 3):
        path.write_bytes(data[:size])
        assert judged(path, "numpy.load").verdict == really(numpy.load, path) == "fails"


def test_a_cut_member_of_an_archive_is_named(tmp_path, judged):
    path, data = tmp_path / "a.npz", saved(numpy.save, numpy.arange(3))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("whole.npy", data)
        archive.writestr("cut.npy", data[:-1])
    (finding,) = judged(path).findings
    assert (finding.code, finding.member) == ("truncated", "cut.npy")
    assert finding.effect == really(numpy.load, path) == "unusable"


def test_a_changed_byte_in_an_archive_takes_deep(tmp_path, judged):
    data = bytearray(saved(numpy.savez, numpy.zeros(10_000)))
    data[40_000] = 1
    (path := tmp_path / "a.npz").write_bytes(data)
    assert really(numpy.load, path) == "unusable"
    assert codes(judged(path, deep=True)) == ["checksum-mismatch"]


def test_a_well_compressed_archive_is_not_unpacked(tmp_path, judged):
    numpy.savez_compressed(path := tmp_path / "a.npz", numpy.zeros(70 << 20, "u1"))
    assert judged(path).verdict == "loads"


@pytest.mark.filterwarnings("ignore:Reading")
@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<f8', 'fortran_order': False, 'shape': (1L,), }",
        "{'descr': '<f3', 'fortran_order': False, 'shape': (1,)}",
        "{'descr': 'nonsense', 'fortran_order': False, 'shape': (1,)}",
        "{'descr': '<f8', 'fortran_order': 0, 'shape': (1,)}",
        "{'descr': '<f8', 'fortran_order': False, 'shape': [1]}",
        "{'descr': '<f8', 'shape': (1,)}",
        "{'descr': [1], 'fortran_order': False, 'shape': (1,)}",
        "{'descr': '|O', 'fortran_order': False, 'shape': (1,)}",
        "__import__('os')",
        "(" * 5000,
    ],
    ids=lambda header: header[:60],
)
def test_headers(header, tmp_path, judged):
    (path := tmp_path / "a.npy").write_bytes(with_header(header, bytes(8)))
    assert judged(path).verdict == really(numpy.load, path)


def test_a_header_past_the_limit_is_refused(tmp_path, judged):
    (path := tmp_path / "a.npy").write_bytes(with_header(" " * (npy.HEADER.most + 1)))
    assert codes(judged(path)) == ["limit-exceeded"]


def test_objects_need_trust_and_then_their_names(tmp_path, judged):
    numpy.save(path := tmp_path / "a.npy", numpy.array([{}, None]))
    assert codes(judged(path)) == ["allow-pickle"]
    assert codes(judged(path, weights_only=False)) == []
    (finding,) = judged(path, weights_only=False, numpy="1.25.2").findings
    assert (finding.code, finding.fixes) == ("name-missing", ())


@pytest.mark.parametrize(
    ("name", "last", "first", "expected"),
    [
        ("numpy-objects.npy", "1.16.2", "1.16.3", ([], ["allow-pickle"])),
        ("numpy-long-header.npy", "1.23.4", "1.23.5", ([], ["allow-pickle"])),
        ("numpy-utf8-fields.npy", "1.16.6", "1.17.0", (["array-unsupported"], [])),
    ],
)
def test_boundaries(name, last, first, expected, saved_by, judged):
    path = saved_by("py3.6", name)
    assert tuple(codes(judged(path, numpy=version)) for version in (last, first)) == expected


def test_torch_load_is_the_wrong_loader(tmp_path, judged):
    (path := tmp_path / "a.pt").write_bytes(saved(numpy.save, numpy.arange(3)))
    assert codes(judged(path)) == ["wrong-loader"]


@pytest.mark.parametrize("dtype", values.SAFETENSORS)
@pytest.mark.parametrize("module", [safetensors.torch, safetensors.numpy])
def test_safetensors_dtypes(dtype, module, tmp_path, judged):
    (path := tmp_path / "a.safetensors").write_bytes(values.safetensors_of(dtype))
    report = judged(path, f"{module.__name__}.load_file", safetensors=safetensors.__version__)
    assert report.verdict == really(module.load_file, path)


def test_a_new_dtype_needs_a_new_safetensors_and_a_new_torch(tmp_path, judged):
    (path := tmp_path / "a.safetensors").write_bytes(values.safetensors_of("F8_E4M3"))
    (finding,) = judged(path, safetensors="0.3.1").findings
    assert (finding.code, finding.flags) == (
        "safetensors-dtype",
        ("--cast", "float8_e4m3fn=float32"),
    )
    assert codes(judged(path, safetensors="0.4.5", torch="2.0.0")) == ["name-missing"]
    assert codes(judged(path, safetensors="0.4.5", torch="2.1.0")) == []
    assert codes(judged(path)) == ["release-unknown"]


def test_an_old_dtype_needs_no_pin(tmp_path, judged):
    (path := tmp_path / "a.safetensors").write_bytes(values.safetensors_of("BF16"))
    assert codes(judged(path)) == []
