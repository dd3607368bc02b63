"""A cache-friendly evaluation order for a frozen timm ResNet on a CPU.

The lower stages have large feature maps and small filters, and the upper stages the reverse. So the lower stages run
on chunks of a few images, and the upper stages on the whole batch, which reads their filters from memory once.
"""

import torch
from timm.models import ResNet
from torch import nn

# Input pixels per chunk for which the lower stages' feature maps fit in a core's cache.
CHUNK_PIXELS = 2 * 224**2


class ChunkedResNet(ResNet):
    """A ResNet whose lower stages run in chunks when gradients are disabled. Their hooks are called once per chunk.

    Parameters
    ----------
    network : ResNet
        The network whose modules and attributes are shared.
    """

    layer1: nn.Module
    layer2: nn.Module
    layer3: nn.Module
    layer4: nn.Module

    def __init__(self, network: ResNet) -> None:
        # `ResNet.__init__` would build new layers.
        vars(self).update(vars(network))

    def forward_features(self, images: torch.Tensor) -> torch.Tensor:
        if torch.is_grad_enabled():
            return super().forward_features(images)
        lower_stages = nn.Sequential(self.conv1, self.bn1, self.act1, self.maxpool, self.layer1, self.layer2)
        chunk_size = max(1, CHUNK_PIXELS // images[0, 0].numel())
        return self.layer4(self.layer3(torch.cat(list(map(lower_stages, images.split(chunk_size))))))
