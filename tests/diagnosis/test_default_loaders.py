import pytest

OLD, MIDDLE, NEW = "sklearn1.2.2", "sklearn1.3.2", "torch2.13"


@pytest.mark.parametrize(
    ("writer", "name", "loader"),
    [
        (NEW, "joblib-arrays.joblib", "joblib.load"),
        (NEW, "joblib-list.joblib", "joblib.load"),
        (NEW, "pandas-numbers.pkl", "pickle.load"),
        (NEW, "pandas-packed.pkl.gz", "pandas.read_pickle"),
        (NEW, "dill-main.pkl", "dill.load"),
        (NEW, "torch-program.pt2", "torch.export.load"),
    ],
)
def test_the_default_loader(writer, name, loader, saved_by, judged):
    assert judged(saved_by(writer, name)).loader == loader
