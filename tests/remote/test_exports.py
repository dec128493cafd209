import exports

import ckptdoctor


def test_onnx_and_gguf_files_are_found_under_a_url(web):
    files = {
        "cut.gguf": exports.gguf()[:-1],
        "cut.onnx": exports.product()[:2000],
        "external.onnx": exports.product(exports.tensor(location="w.data")),
        "m-00001-of-00002.gguf": exports.gguf(splits=2),
    }
    for name, data in files.items():
        (web.folder / name).write_bytes(data)
    found = ckptdoctor.inspect(f"{web.url}/", target="torch==2.6.0").files
    assert [file.verdict for file in found] == ["fails", "fails", "unknown", "unknown"]
    assert "only in a local folder" in found[2].findings[0].message
    assert "not looked for" in found[3].findings[0].notes[0]
