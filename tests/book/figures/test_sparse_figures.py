from scene_lib.book.figures import photos, sparse


def test_convergence_figure_shows_fista_below_ista_and_predictor_between_endpoints():
    for axes in sparse.plot_convergence(photos.load_pagoda(), atom_count=16, iteration_count=60).figure.axes:
        ista, fista, predictor = (line.get_ydata() for line in axes.lines)
        assert fista[-1] < ista[-1]
        assert fista[-1] < predictor[0] < ista[0]
