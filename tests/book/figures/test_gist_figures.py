import numpy as np

from scene_lib.book.experiments.memberships import Memberships
from scene_lib.book.figures import memberships


def test_prediction_figure_titles_errors_and_reports_an_empty_selection(noise):
    predictions = Memberships(noise(["a", "b"]), np.array(["a", "b"]), np.array([[0.2, 0.8], [0.1, 0.9]]))
    figure = memberships.plot_predictions(predictions.select_errors()).figure
    assert [axes.get_title() for axes in figure.axes if axes.images] == ["Label: a\nb 80%\na 20%"]
    assert (
        memberships.plot_predictions(predictions[1:].select_errors()).figure.get_suptitle()
        == "There are no such images."
    )
