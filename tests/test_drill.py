"""Every fault is detected and ends as it should, no harmless change is acted on, and no row is lost."""

import pytest

from .drill.run import drill, failures, report


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 6))])
def test_the_drill(tmp_path, seed):
    endings = drill(tmp_path, seed)
    assert failures(endings) == [], report(endings)
