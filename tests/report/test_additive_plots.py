"""Each kind of additive term is drawn from its values, with users' text kept literal."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import foldwise as fw
from foldwise.report.plots import plot_term_effect

NAME = r"$\bad$"  # invalid as mathematics


@pytest.fixture(scope="module")
def effects():
    random = np.random.default_rng(0)
    x, codes = random.normal(size=600), random.integers(20, size=600)
    frame = pd.DataFrame({NAME: x, "shop": [f"{NAME}{code}" for code in codes]})
    y = np.c_[x * (codes % 2) + codes / 10, 9 * x**2] + random.normal(size=(600, 2))
    return fw.AdditiveRegressor(interactions=[(0, 1)]).fit(frame, y).compute_effects()


def draw_effect(effect, output=None):
    plot_term_effect(ax := Figure().subplots(), effect, output)
    ax.figure.draw_without_rendering()
    return ax


def test_a_curve_shows_the_largest_output_and_its_band(effects):
    ax, effect = draw_effect(effects[NAME]), effects[NAME]
    assert_allclose(ax.lines[0].get_xydata().T, [effect.grids[0], effect.values[1]])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose([band.min(), band.max()], [effect.low[1].min(), effect.high[1].max()])
    assert ax.get_xlabel() == NAME


def test_the_most_frequent_levels_are_drawn_in_order_of_effect(effects):
    ax, effect = draw_effect(effects["shop"], "0"), effects["shop"]
    by_level = dict(zip(effect.grids[0], effect.values[0], strict=True))
    expected = [by_level[label.get_text()] for label in ax.get_yticklabels()]
    assert list(ax.lines[0].get_xdata()) == expected == sorted(expected)
    assert len(expected) == 15


def test_an_interaction_is_a_heat_map_with_levels_as_rows(effects):
    effect = effects[f"{NAME} × shop"]
    ax = draw_effect(effect, "0")
    level = list(effect.grids[1]).index(ax.get_yticklabels()[3].get_text())
    assert_allclose(ax.collections[0].get_array()[3], effect.values[0, :, level])


def test_an_unknown_output_is_refused(effects):
    with pytest.raises(fw.FoldwiseError, match='output must be one of None, "0", "1"'):
        draw_effect(effects["shop"], "2")
