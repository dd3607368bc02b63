"""`python plain.py SPLIT.json`: a baseline linear probe with timm and scikit-learn. It prints its accuracy."""

import json
import sys
from pathlib import Path

import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import normalize
from torch.utils.data import DataLoader
from torchvision import transforms

PREPROCESSING = transforms.Compose(
    [
        transforms.Resize((224, 224), transforms.InterpolationMode.BICUBIC),
        transforms.ToTensor(),
        transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
    ]
)


def load_batch(paths: list[str]) -> torch.Tensor:
    return torch.stack([PREPROCESSING(Image.open(path).convert("RGB")) for path in paths])


def main(path: str) -> None:
    split = json.loads(Path(path).read_bytes())
    network = timm.create_model("resnet18", pretrained=True, pretrained_cfg_overlay={"file": split["weights"]}).eval()
    network.reset_classifier(0)

    @torch.inference_mode()
    def extract_features(subset_name: str) -> torch.Tensor:
        loader = DataLoader(split[subset_name]["paths"], 32, num_workers=torch.get_num_threads(), collate_fn=load_batch)
        return normalize(torch.cat([network(batch) for batch in loader]).numpy())

    probe = LogisticRegressionCV(Cs=split["C"], cv=3, scoring="neg_log_loss", max_iter=1000)
    probe.fit(extract_features("train"), split["train"]["labels"])
    print(balanced_accuracy_score(split["test"]["labels"], probe.predict(extract_features("test"))))


if __name__ == "__main__":
    main(*sys.argv[1:])
