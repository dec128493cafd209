OLD, MIDDLE, NEW = "sklearn1.2.2", "sklearn1.3.2", "torch2.13"


def codes(report):
    return [finding.code for finding in report.findings if finding.effect != "loads"]


def test_a_function_names_its_python(saved_by, judged):
    finding = judged(saved_by(MIDDLE, "cloudpickle-loop.pkl"), cloudpickle="3.1.3").findings[0]
    assert (finding.code, finding.advice) == ("foreign-bytecode", ("use Python 3.10",))


def test_a_module_that_a_function_uses_must_be_there(saved_by, judged, tmp_path):
    data = saved_by(NEW, "dill-loop.pkl").read_bytes()
    assert codes(judged(saved_by(NEW, "dill-loop.pkl"), dill="0.4.1")) == []
    (path := tmp_path / "a.pkl").write_bytes(data.replace(b"math", b"mine"))
    assert codes(judged(path, dill="0.4.1")) == ["name-unknown"]
