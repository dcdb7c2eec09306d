"""Compute one convolution of a pretrained ResNet-18 in the air, on the AirCNN paper's channel.

Usage: python examples/ota_convolution.py [SCHEME]. It downloads 47 MB with huggingface_hub.
"""

import sys
from collections import OrderedDict

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from sklearn.datasets import load_sample_images
from torch import Tensor, nn

import hil


@torch.no_grad()
def main(scheme: str = "conv2d-miso", p_max_db: float = 10.0) -> tuple[Tensor, Tensor]:
    """The class scores of two photographs, in software and with the layer in the air."""
    torch.manual_seed(0)
    model, photos = pretrained_resnet18(), photographs()
    digital = model(photos)

    block, typical = model.layer1[0], model[:4](photos)  # the layer's block, and what it is fed
    channel = hil.ricean_channel(rx=64 if "mimo" in scheme.lower() else 1, p_max_db=p_max_db)
    block.conv1 = hil.OtaConv2d.from_conv(block.conv1, channel, scheme, inputs=typical)
    over_the_air = model(photos)

    print(f"On a fading model: {block.conv1.imitation}")
    print("ImageNet classes in software:", digital.argmax(1).tolist())
    print("With the layer in the air:   ", over_the_air.argmax(1).tolist())
    return digital, over_the_air


# The rest is the usual network and its inputs, written out so that torchvision is not needed.


class Block(nn.Module):
    def __init__(self, ins: int, outs: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(ins, outs, 3, outs // ins, 1, bias=False)
        self.conv2 = nn.Conv2d(outs, outs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outs), nn.BatchNorm2d(outs)
        self.downsample = nn.Sequential()
        if outs > ins:
            self.downsample.extend([nn.Conv2d(ins, outs, 1, 2, bias=False), nn.BatchNorm2d(outs)])

    def forward(self, images: Tensor) -> Tensor:
        hidden = self.bn1(self.conv1(images)).relu()
        return (self.bn2(self.conv2(hidden)) + self.downsample(images)).relu()


def pretrained_resnet18() -> nn.Sequential:
    layers = OrderedDict[str, nn.Module](
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(),
        maxpool=nn.MaxPool2d(3, 2, 1),
    )
    for number, outs in enumerate((64, 128, 256, 512), 1):
        layers[f"layer{number}"] = nn.Sequential(Block(max(64, outs // 2), outs), Block(outs, outs))
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(512, 1000))
    model = nn.Sequential(layers)
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model.eval()


def photographs() -> Tensor:
    """scikit-learn's temple and flower, cropped square and scaled as in ImageNet training."""
    pixels = torch.tensor(np.array(load_sample_images().images))[:, :, 106:533] / 255
    pixels = (pixels - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    return nn.functional.interpolate(pixels.permute(0, 3, 1, 2), 224, mode="area")


if __name__ == "__main__":
    main(*sys.argv[1:2])
