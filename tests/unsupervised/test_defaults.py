"""The deep learners' default parameters are valid."""

import pytest
import torch

from scene_lib.unsupervised.belief import DBN
from scene_lib.unsupervised.deep_boltzmann import DBM
from scene_lib.unsupervised.energy import DEM
from scene_lib.unsupervised.unrolled import DeepAutoencoder


@pytest.mark.parametrize("learner_class", [DBN, DBM, DEM, DeepAutoencoder])
def test_deep_learner_fits_with_default_widths(learner_class):
    data = torch.randn(40, 6, generator=torch.Generator().manual_seed(0))
    assert learner_class(epochs=1).fit(data).transform(data).shape == (40, 256 + 64)
