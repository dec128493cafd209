"""The dtypes that safetensors accepts in a header."""

import values


def measure(names):
    import safetensors

    rows = {}
    for dtype in values.SAFETENSORS:
        try:
            safetensors.deserialize(values.safetensors_of(dtype))
            rows[dtype] = "ok"
        except Exception:
            rows[dtype] = "fails"
    return {"dtypes": rows}
