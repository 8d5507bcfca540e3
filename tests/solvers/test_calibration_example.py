import re
import runpy

import pytest

from tests.support.data import ROOT, require_real_data


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["calibration.py", *arguments])
        runpy.run_path(str(ROOT / "examples" / "calibration.py"), run_name="__main__")
        pairs = re.findall(r"LS-SVR ([\d.]+).* linear ([\d.]+)", capsys.readouterr().out)
        return [tuple(map(float, pair)) for pair in pairs]

    return run


def test_finds_the_simulated_unknown(run):
    (error, linear_error), (value, _) = run()
    assert error < linear_error / 2
    assert value == pytest.approx(50, abs=2)


@pytest.mark.slow
def test_beats_linear_regression_on_real_standards(run):
    [(error, linear_error)] = run(
        str(require_real_data("cases/colorimetry.csv")), "--inputs", "R,G,B"
    )
    assert error < linear_error / 2


def test_sample_of_the_wrong_length_is_rejected(run, capsys):
    with pytest.raises(SystemExit):
        run("--sample", "1,2")
    assert "needs 3 numbers" in capsys.readouterr().err
