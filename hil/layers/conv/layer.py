"""A convolution whose kernel is a precoder, the channel that surfaces set, and a combiner."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from hil.channels.models import FadingChannel
from hil.channels.seam import Channel, Noisy, model_of
from hil.common.errors import InputError
from hil.common.layout import Layout
from hil.common.units import decibels
from hil.layers.conv import forms
from hil.layers.conv.imitation import Imitation, Problem, dense, separated
from hil.layers.conv.schedule import Schedule, Scheme
from hil.layers.conv.transceiver import (
    Transceiver,
    by_carrier,
    in_parts,
    moments_of,
    power_of,
)
from hil.layers.conv.window import Window, mixed
from hil.layers.surfaces import SurfaceWeights

MAX_WEIGHTS = 2**25  # complex values in the precoders and combiners
STEPS = 60

Sides = int | tuple[int, ...]


class OtaConv2d(nn.Module):
    """Stands in for `nn.Conv2d`, with the convolution done in the air by an AirCNN scheme.

    It maps `[n, in_channels, rows, cols]` to `[n, out_channels, rows, cols]`. It starts with a
    random kernel, ready to train. Set `channel` to go on a bench.

    Args:
        in_channels: As in `nn.Conv2d`.
        out_channels: As in `nn.Conv2d`.
        kernel_size: As in `nn.Conv2d`.
        air: A model of the channel: a fixed fade or a twin. Given a layout, call `imitate` first.
        scheme: "conv2d-miso", "conv2d-mimo", "convsd-miso" or "convsd-mimo".
        stride: As in `nn.Conv2d`.
        padding: As in `nn.Conv2d`.
        dilation: As in `nn.Conv2d`.
        padding_mode: As in `nn.Conv2d`.
        bias: Whether the receiver adds one.
        dtype: Real or complex. A real layer keeps the real part of what it receives.
        continuous: Let cells take any phase, on a model.
        power_db: The transmit power, relative to the channel's limit.

    Raises:
        InputError: The scheme does not suit the antennas, or a size passes its limit.
    """

    equaliser: Tensor  # [states, tones, listeners, listeners]: the fixed factor of the combiners

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sides,
        air: Channel | Layout,
        scheme: str = "conv2d-miso",
        *,
        stride: Sides = 1,
        padding: Sides | str = 0,
        dilation: Sides = 1,
        padding_mode: str = "zeros",
        bias: bool = True,
        dtype: torch.dtype = torch.float32,
        continuous: bool = False,
        power_db: float = 0.0,
    ) -> None:
        super().__init__()
        if not isinstance(layout := getattr(air, "layout", air), Layout):
            raise InputError(f"the fourth argument is the channel, not {air!r}; name the stride")
        self.window = Window.of(kernel_size, stride, padding, dilation, padding_mode)
        self.in_channels, self.out_channels = in_channels, out_channels
        zeros = partial(torch.zeros, dtype=torch.float32)
        sizes = (in_channels, out_channels, self.window.taps, layout.tx, layout.rx, layout.tones)
        plan = self.schedule = Schedule(Scheme.named(scheme), *sizes)
        if min(in_channels, out_channels) < 1 or not -100 <= power_db <= 0:
            raise InputError("a layer needs at least one channel, and a power_db from -100 to 0")
        each = (plan.states, in_channels, plan.parts)
        shared = (1, 1, plan.parts) if plan.shares_precoder else each
        shapes = (*shared, plan.tx, plan.width), (*each, plan.outputs, plan.listeners)
        if (weights := sum(map(math.prod, shapes))) > MAX_WEIGHTS:
            raise InputError(f"{weights:,} precoder and combiner weights pass the limit of 2^25")
        self.power_db, self.complex = power_db, dtype.is_complex
        # Complex weights are kept as real pairs, which every optimiser takes.
        self.precoder, self.combiner = (nn.Parameter(zeros(*shape, 2)) for shape in shapes)
        pair = (2,) * self.complex
        self.pointwise = self.bias = None
        if plan.scheme.separable:
            self.pointwise = nn.Parameter(zeros(out_channels, in_channels, *pair))
        if bias:
            self.bias = nn.Parameter(zeros(out_channels, *pair))
        self.surfaces = SurfaceWeights(layout, plan.states, continuous)
        square = (plan.states, plan.tones, plan.listeners, plan.listeners)
        self.register_buffer("equaliser", torch.zeros(square, dtype=torch.complex64))
        self.imitation: Imitation | None = None
        self._has_kernel = False
        self.channel = None if isinstance(air, Layout) else air
        if self.channel:
            shape = (out_channels, in_channels, plan.taps)
            kernel = torch.randn(shape, dtype=dtype) / math.sqrt(3 * in_channels * plan.taps)
            self.to(self._model(self.channel).generator.device).imitate(kernel, steps=0)

    @classmethod
    def from_conv(
        cls,
        convolution: nn.Module,
        channel: Channel,
        scheme: str = "conv2d-miso",
        *,
        inputs: Tensor | None = None,
        steps: int = STEPS,
        continuous: bool = False,
        power_db: float = 0.0,
    ) -> Self:
        """A layer that imitates a trained `nn.Conv2d`, or a depthwise and a pointwise one."""
        window, kernel, bias = dense(convolution)
        layer = cls(
            kernel.shape[1],
            len(kernel),
            window.size,
            channel.layout,
            scheme,
            bias=bias is not None,
            dtype=kernel.dtype,
            continuous=continuous,
            power_db=power_db,
        ).to(kernel.device)
        layer.window, layer.channel = window, channel
        if bias is not None and layer.bias is not None:
            layer._values(layer.bias.detach()).copy_(bias)
        layer.imitate(kernel, inputs=inputs, steps=steps)
        return layer.train(convolution.training)

    @property
    def kernel_size(self) -> tuple[int, int]:
        return self.window.size

    @property
    def stride(self) -> tuple[int, int]:
        return self.window.stride

    def counts(self, channel: Channel | None = None) -> dict[str, int]:
        """The schedule's. A fading model is flat, so its one tone stands for every carrier."""
        flat = isinstance(model_of(self._on(channel)), FadingChannel)
        return (replace(self.schedule, tones=self.in_channels) if flat else self.schedule).counts()

    @property
    def ends(self) -> Transceiver:
        """The precoders and combiners as they are applied."""
        precoder, combiner = map(torch.view_as_complex, (self.precoder, self.combiner))
        combiner = combiner @ by_carrier(self.equaliser, self.schedule)
        return Transceiver(self.schedule, precoder, combiner, 10 ** (self.power_db / 10))

    @torch.no_grad()
    def imitate(
        self,
        kernel: Tensor,
        channel: Channel | None = None,
        *,
        inputs: Tensor | None = None,
        steps: int = STEPS,
    ) -> Imitation:
        """Solve for `kernel` `[out, in, ...]`, with so many `steps` on the phases.

        Typical `inputs` tell how strong each channel is and how alike its pixels are. Without
        them, the noise is that for white inputs.
        """
        model, plan = self._model(channel), self.schedule
        if steps < 0 or torch.is_inference_mode_enabled():
            raise InputError("imitation needs steps from 0 up, and no torch.inference_mode()")
        wanted = kernel.detach().flatten(2)
        if wanted.shape != (shape := (self.out_channels, self.in_channels, plan.taps)):
            raise InputError(f"the kernel has shape {list(kernel.shape)}, and the layer {shape}")
        if not (wanted.isfinite().all() and wanted.any()) or wanted.is_complex() > self.complex:
            raise InputError("the kernel must be finite, not all zero, and real for a real layer")
        if not torch.equal(*(model.response(self.surfaces()) for _ in range(2))):
            raise InputError("a kernel needs a channel that holds still: set fading.fresh = false")
        sent = wanted = wanted.to(self.equaliser if self.complex else self.precoder)
        if self.pointwise is not None:
            sent, pointwise = separated(wanted)
            self._values(self.pointwise).copy_(pointwise)
        problem = Problem(sent, plan, model, self._moments(inputs), self.ends.power)
        problem.choose_phases(self.surfaces, steps)
        response = forms.response_of(model, self.surfaces(), plan)
        ends = problem.solve(response)[0]
        combiner, equaliser = problem.factored(ends.combiner, response)
        torch.view_as_complex(self.precoder).copy_(ends.precoder)
        torch.view_as_complex(self.combiner).copy_(combiner)
        self.equaliser.copy_(equaliser)
        self._has_kernel = True
        error = power_of(self.kernel(channel) - wanted).sum() / power_of(wanted).sum()
        self.imitation = Imitation(decibels(float(error)), self.noise_db(channel, inputs))
        return self.imitation

    def kernel(self, channel: Channel | None = None) -> Tensor:
        """The kernel `[out, in, taps]` on `channel`. A bench is sounded once for each state."""
        kernel = self.air_kernel(channel)
        if self.pointwise is None:
            return kernel
        return self._values(self.pointwise)[..., None] * kernel

    def air_kernel(self, channel: Channel | None = None) -> Tensor:
        """The same before any pointwise step: `[in, taps]` for a separable scheme."""
        response = forms.response_of(self._on(channel), self.surfaces(), self.schedule)
        kernel = self.ends.kernel(response)
        return kernel if self.complex else kernel.real

    @torch.no_grad()
    def noise_db(self, channel: Channel | None = None, inputs: Tensor | None = None) -> float:
        """The noise over the outputs' power on a model, for `inputs` or for white ones."""
        covariance = self.ends.covariance(self._model(channel), self._moments(inputs))
        variance = covariance.diagonal().real if covariance.ndim == 2 else covariance
        if self.pointwise is not None:
            variance = power_of(self._values(self.pointwise)) @ variance
        kernel = self.kernel(channel)
        signal = power_of(kernel).sum((1, 2)).mean()
        if inputs is not None:
            signal = power_of(self.window.convolve(self._checked(inputs), kernel)).mean()
        return decibels(float(variance.mean() / signal) / (1 if self.complex else 2))

    def forward(self, input: Tensor) -> Tensor:
        return self.over(self._on(None), input)

    def over(self, channel: Channel, inputs: Tensor, literal: bool = False) -> Tensor:
        """The output through `channel`. On a model it takes the fast form, unless `literal`."""
        images, states = self._checked(inputs), self.surfaces()
        self.surfaces.layout.require_same(channel.layout, "the layer")
        if not self._has_kernel:  # asked until it has one, since asking makes a GPU wait
            if not self.equaliser.any():
                raise InputError("the layer has no kernel yet; call imitate, or load its weights")
            self._has_kernel = True
        if (model := model_of(channel)) and not literal:
            outputs = forms.fast(self.ends, self.window, model, states, images, self.training)
        else:
            outputs = forms.literal(self.ends, self.window, channel, states, images)
        if self.pointwise is not None:
            outputs = mixed(outputs, self._values(self.pointwise))
        if self.bias is not None:
            outputs = outputs + self._values(self.bias)[:, None, None]
        outputs = (outputs if inputs.ndim == 4 else outputs[0]).to(inputs.dtype)
        return outputs.contiguous() if inputs.is_contiguous() else outputs  # models call `view`

    def traffic(self, images: int, height: int, width: int) -> tuple[int, int]:
        """The states that a batch takes on a bench, and the channel uses under each."""
        plan, pixels = self.schedule, math.prod(self.window.output_size(height, width))
        pieces = math.ceil(images / forms.images_at_once(plan, pixels))
        uses = images * pixels * len(plan.slots) / plan.states / pieces
        return pieces * plan.states, math.ceil(uses)

    def extra_repr(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, kernel_size={self.window.size}"
        return f"{sizes}, stride={self.window.stride}, scheme={self.schedule.scheme.name!r}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow a model to its device, but keep the types: a cast would drop imaginary parts."""

        def moved(tensor: Tensor) -> Tensor:
            probe = fn(tensor.new_empty(0, dtype=torch.float32))
            cast = fn(tensor.new_empty(0, dtype=torch.float64)).dtype == probe.dtype
            return tensor.to(probe.device) if cast else fn(tensor)

        return super()._apply(moved, recurse)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self.imitation = None  # it described the weights that these replace
        super()._load_from_state_dict(*args, **kwargs)

    def _values(self, weights: Tensor) -> Tensor:
        return torch.view_as_complex(weights) if self.complex else weights

    def _on(self, channel: Channel | None) -> Channel:
        if (channel := channel or self.channel) is None:
            raise InputError("the layer has no channel; set its `channel`")
        self.surfaces.layout.require_same(channel.layout, "the layer")
        return channel

    def _model(self, channel: Channel | None) -> Noisy:
        if (model := model_of(self._on(channel))) is None:
            raise InputError("this needs a model of the air: for a bench, TwinChannel(twin)")
        return model

    def _moments(self, inputs: Tensor | None) -> Tensor:
        if inputs is None:
            white = torch.eye(self.schedule.taps).to(self.equaliser) * self.schedule.taps**0.5
            return moments_of(in_parts(white.expand(self.in_channels, -1, -1), self.schedule))
        images = self._checked(inputs)
        if not (images.isfinite().all() and images.any()):
            raise InputError("the typical inputs must be finite, and not all zero")
        return forms.sampled_moments(images, self.window, self.schedule)

    def _checked(self, inputs: Tensor) -> Tensor:
        if not isinstance(inputs, Tensor):
            raise InputError(f"inputs must be a torch tensor, not {type(inputs).__name__}")
        fits = inputs.is_complex() if self.complex else inputs.is_floating_point()
        if (
            not (fits and inputs.ndim in (3, 4) and inputs.numel())
            or inputs.shape[-3] != self.in_channels
        ):
            raise InputError(
                f"inputs must be {'complex' if self.complex else 'real floats'} "
                f"[n, {self.in_channels}, height, width], not {inputs.dtype} {list(inputs.shape)}"
            )
        images = inputs if inputs.ndim == 4 else inputs[None]
        return images.to(torch.complex64 if self.complex else torch.float32)
