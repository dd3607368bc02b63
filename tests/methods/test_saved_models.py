"""Every method can be trained, saved, and used by another process."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import scene_lib as sl
from scene_lib.photos import training

pytestmark = pytest.mark.slow

PREDICT = """
import json, sys
from pathlib import Path
import scene_lib as sl
from scene_lib.data.rendered import create_rendered_scenes
scenes = [scene for scene in create_rendered_scenes(12, (48, 64)) if scene.name in sys.argv[2:]]
paths = Path(sys.argv[1]).iterdir()
print(json.dumps({path.name: sl.load_model(path).predict_proba(scenes).tolist() for path in paths}))
"""


def test_every_trained_model_gives_the_same_probabilities_in_a_new_process(tiny, rooms, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CALIBRATION_IMAGE_COUNT", 1)
    test_scenes, expected = rooms[[1, 13, 25]], {}
    for name in sl.list_methods():
        model = sl.train(rooms[::2], tiny(name, brief=True))
        sl.save_model(model, tmp_path / name)
        expected[name] = model.predict_proba(test_scenes)
    command = [sys.executable, "-c", PREDICT, tmp_path, *(scene.name for scene in test_scenes)]
    cold_environment = os.environ | {"SCENE_LIB_CACHE": os.environ["SCENE_LIB_CACHE"] + "-cold"}
    actual = json.loads(subprocess.run(command, env=cold_environment, stdout=subprocess.PIPE, check=True).stdout)
    for name, probabilities in expected.items():
        np.testing.assert_allclose(actual[name], probabilities, atol=2e-3, err_msg=name)
