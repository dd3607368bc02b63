import json

import pytest

pytestmark = pytest.mark.slow

CHAPTER = """# %%
import scene_lib as sl
from scene_lib.checked import Measured, say
from scene_lib.data.rendered import create_rendered_scenes

labels = ("forest", "office", "suburb")
scenes = sl.Scenes(scene for scene in create_rendered_scenes(60, (24, 32)) if scene.label in labels)
model = sl.create_method("imagenet-cnn", backbone="random:test_resnet", size=32)
result = sl.evaluate(model, scenes)
result

# %%
import os
assert result.precision == os.environ["SCENE_LIB_PRECISION"]
"""


def test_outputs_stored_in_float32_verify_in_bfloat16(mini_book):
    book = mini_book(index=CHAPTER)
    (notebook,) = book.refresh(SCENE_LIB_PRECISION="float32")
    outputs = [output for cell in json.loads(notebook.read_bytes())["cells"] for output in cell.get("outputs", ())]
    headline = outputs[0]["metadata"]["scene_lib"]["values"][0]
    assert headline["value"] - headline["tolerance"] > 0.5
    process = book.verify(SCENE_LIB_PRECISION="bfloat16")
    assert process.returncode == 0, process.stdout
    assert "4 compared, 0 not compared" in process.stdout
