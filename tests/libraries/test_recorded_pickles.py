"""The verdict for a declared target, against what each real installation did with each sample."""

import functools
from collections import Counter

import corpus
from recorded import grading

facts_of = functools.cache(corpus.facts_of)


def test_verdicts_agree_with_real_loads(pickle_samples):
    grades, wrong = Counter(), []
    for reader in sorted(path.name for path in pickle_samples.iterdir()):
        for job, outcome, verdict, _ in corpus.compare(pickle_samples, reader, facts_of=facts_of):
            grades[grade := grading.grade(outcome, verdict)] += 1
            if grade.startswith("false"):
                wrong.append((reader, job, outcome, verdict))
    assert not wrong
    assert grades["right"] > 0.9 * grades.total()


def test_no_sample_names_the_machine_that_saved_it(pickle_samples):
    files = [path for path in pickle_samples.rglob("*") if path.is_file()]
    assert len(files) > 100
    assert not [path for path in files if b"site-packages" in path.read_bytes()]
