"""The two short real cases, through the whole engine. The scoreboard runs them all."""

import pytest

from tests.support.data import require_real_data
from tests.support.real_cases import fill_withheld_predictions, load_cases


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tower", "debutanizer-sparse"])
def test_auto_beats_the_best_peer(name):
    require_real_data("cases.json")
    (case,) = load_cases([name])
    assert case.compute_rmse(fill_withheld_predictions(case.trace)) < 0.9 * min(
        case.recorded.values()
    )
