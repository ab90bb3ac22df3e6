import numpy as np
import pytest

from iclbayes import InputError, plot, risk


def test_the_plot_shows_the_risks_and_their_bands():
    result = risk(k="0..9", prompts=5000)
    axes = plot(result).axes[0]
    np.testing.assert_array_equal(axes.lines[0].get_ydata(), result.learning_risk)
    top = axes.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(
        float((result.learning_risk + 1.96 * result.learning_risk_stderr)[0])
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "config",
    [
        {"k": 0},
        {"k": [0, 10**12], "prior": {"delta": 0}},
        {"prior": {"mu": [[1]], "w": [[1]], "delta": 0}, "task": {"mu": [1], "w": [1]}},
        {"prior": {"preset": "dodecahedron"}, "diagnostics": True, "k": "0..4"},
    ],
)
def test_awkward_results_draw_cleanly(config, tmp_path):
    plot(risk(config, prompts=100), tmp_path / "p.svg")
    assert "<svg" in (tmp_path / "p.svg").read_text()


def test_a_partial_result_is_refused():
    with pytest.raises(InputError, match="learning_risk"):
        plot(risk(k=0, prompts=2).drop_vars("learning_risk"))
