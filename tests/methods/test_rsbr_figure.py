"""The book's figure of a fitted RSBR model."""

import pytest

from scene_lib.book.figures.depth import plot_guided_attention


def test_guided_attention_figure_shows_the_attention_weights_of_both_networks(tiny, rooms):
    model = tiny("rsbr", brief=True).fit(rooms[::4])
    _, bar_axes = plot_guided_attention(rooms[1], model).figure.axes
    totals = {bars.get_label(): bars.datavalues.sum() for bars in bar_axes.containers}
    assert totals == pytest.approx({"Semantic Network": 1, "Appearance Network": 1}, abs=1e-5)
