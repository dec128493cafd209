import ckptdoctor

OLD, MIDDLE, NEW = "sklearn1.2.2", "sklearn1.3.2", "torch2.13"


def test_a_frame_is_not_converted_into_a_name_that_pandas_would_unpack(saved_by, tmp_path):
    path = saved_by(NEW, "pandas-packed.pkl.gz")
    target = "torch==2.13.0,python==3.11,numpy==1.25.2,pandas==2.1.4"
    (outcome,) = ckptdoctor.convert(path, tmp_path / "a.pkl.gz", target=target)
    assert "without .gz" in outcome.reason
    assert ckptdoctor.convert(path, tmp_path / "a.pkl", target=target)[0].status == "converted"


def test_a_removed_index_points_to_read_pickle(saved_by, judged):
    path = saved_by(OLD, "pandas-numbers.pkl")
    found = [finding.code for finding in judged(path, pandas="2.1.4").findings]
    assert (found[0], "read-pickle" in found) == ("name-missing", True)
    assert judged(path, "pandas.read_pickle", pandas="2.1.4").verdict == "loads"
