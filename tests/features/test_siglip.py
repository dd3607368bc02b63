import numpy as np
import pytest
import safetensors.torch
import torch

import scene_lib as sl
from scene_lib.classifiers.zero_shot import normalise_class_name
from scene_lib.features import text
from scene_lib.features.backbone import ConvCells, GlobalFeature, NetworkPass, resize_to_square
from scene_lib.features.weights import find_weights
from scene_lib.runtime import settings


def normalise_pixels(scenes):
    return torch.from_numpy(np.stack([resize_to_square(scene, 64) for scene in scenes])).permute(0, 3, 1, 2) / 127.5 - 1


def test_image_tower_matches_transformers(siglip, rooms):
    with torch.no_grad():
        expected = siglip.model.vision_model(normalise_pixels(rooms[:3])).pooler_output
    torch.testing.assert_close(
        GlobalFeature(siglip.install(), size=64).transform(rooms[:3]), expected, atol=1e-4, rtol=0
    )
    (batch,) = ConvCells(siglip.name, (96,)).transform(rooms[:1])
    assert batch.descriptors.shape == (1, 36, 16)


def test_zero_shot_matches_siglip_logits_and_fit_reads_no_image(siglip, rooms, monkeypatch):
    from transformers import SiglipTokenizer

    model = sl.create_method("siglip-zero-shot", backbone=siglip.install(), size=64, prompts=("a photo of a {}",))
    with monkeypatch.context() as patch:
        patch.setattr(NetworkPass, "read_input", lambda *_: pytest.fail("an image was read"))
        model.fit(rooms[:2], ["Living_Room", "forest"])
    prompts = ["a photo of a living room", "a photo of a forest"]
    tokens = SiglipTokenizer(str(siglip.directory / "spiece.model"))(prompts, padding="max_length", max_length=48)
    with torch.no_grad():
        logits = siglip.model(torch.tensor(tokens["input_ids"]), normalise_pixels(rooms[::9])).logits_per_image
    np.testing.assert_allclose(model.predict_proba(rooms[::9]), logits.softmax(1), atol=1e-5)
    assert logits.diff(dim=1).abs().max() > 1e-3

    monkeypatch.setattr(text, "_TextTower", lambda _: pytest.fail("the text tower ran again"))
    model.fit(rooms[:2], ["forest", "living room"])


def test_embed_prompts_accepts_max_length_and_rejects_one_more_token(siglip):
    from transformers import SiglipTokenizer

    weights, tokenizer = find_weights(siglip.install()), SiglipTokenizer(str(siglip.directory / "spiece.model"))
    prompts = {len(tokenizer("x" * count)["input_ids"]): "x" * count for count in range(40, 50)}
    assert text.embed_prompts(weights, [["a forest", prompts[48]]]).shape == (1, 16)
    with pytest.raises(sl.InputError, match=r"The prompt 'x+' has 49 tokens.*at most 48"):
        text.embed_prompts(weights, [["a forest", prompts[49]]])


def test_class_name_separators_are_normalised():
    assert {normalise_class_name(name) for name in ("Living_Room", "living-room", "livingRoom", " living  room")} == {
        "living room"
    }


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({}, [1, 2], "1 has no words"),
        ({}, ["a_b", "a b"], "both read as 'a b'"),
        ({"prompts": ("a photo",)}, ["a", "b"], "needs a {}"),
        ({"backbone": "random:test_vit"}, ["a", "b"], "has no text tower"),
    ],
)
def test_zero_shot_rejects_invalid_input(rooms, options, labels, message):
    with pytest.raises(sl.InputError, match=message):
        sl.create_method("siglip-zero-shot", **options).fit(rooms[:2], labels)


def test_missing_or_mismatched_weights_report_download_url(siglip, rooms):
    with pytest.raises(sl.UnavailableError, match=r"Fetch https://.*save it as .*weights/siglip-absent/model"):
        GlobalFeature("siglip-absent").transform(rooms[:1])
    path = settings.get_data_directory() / "weights" / siglip.install() / "model.safetensors"
    safetensors.torch.save_file({"other": torch.zeros(1)}, path)
    with pytest.raises(sl.InputError, match=r"siglip-tiny/model\.safetensors.*replace it with https://"):
        GlobalFeature(siglip.name).transform(rooms[:1])


@pytest.mark.parametrize("damage", ["truncated", "text_model.final_layer_norm.weight", "logit_scale"])
def test_corrupt_text_tower_reports_download_url(siglip, rooms, damage):
    path = settings.get_data_directory() / "weights" / siglip.install() / "model.safetensors"
    tensors = safetensors.torch.load(path.read_bytes())
    content = safetensors.torch.save({name: tensor for name, tensor in tensors.items() if name != damage})
    path.write_bytes(content[:-100] if damage == "truncated" else content)
    with pytest.raises(sl.InputError, match=r"model\.safetensors.*replace it with https://"):
        sl.create_method("siglip-zero-shot", backbone=siglip.name, size=64).fit(rooms)
