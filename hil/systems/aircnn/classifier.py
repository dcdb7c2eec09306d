"""The system: the transmitter's layers, the convolution in the air, and the receiver's layers."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor, nn

from hil.calibration.fading import FadingSettings
from hil.channels.models import Wire
from hil.channels.seam import Channel, model_of
from hil.common.errors import InputError
from hil.common.layout import Layout
from hil.data.sets import Task
from hil.layers.conv import OtaConv2d
from hil.layers.conv.window import as_real
from hil.report.exhibits import Findings
from hil.systems.aircnn import findings
from hil.systems.aircnn.network import AirCnnSettings, DigitalConv, Front, Head
from hil.training.capabilities import IdleRule, Traffic
from hil.training.system import MAIN, System
from hil.training.tally import Tally

MAX_HEAD_WEIGHTS = 2**26
_TYPICAL_SAMPLES = 128
_SAME_KERNEL_DB = -30.0
_SAME_NOISE_DB = 1.0
_OF_THIS_RUN = ("quantiser.table", "trained_on", "imitation")


class AirCnn(System):
    """`digital` is the middle layer of the digital bound. Over the air, it holds the kernel that
    `layer` starts from and, after training, the one that `layer` has reached.
    """

    Settings = AirCnnSettings
    in_the_air = "the product of each precoded patch with the channel that the surfaces set"
    in_software = (
        "the precoders, the combiners, the sum over carriers, any pointwise convolution, and the "
        "layers before and after"
    )
    typical: Tensor  # some training images
    imitation: Tensor  # the fields of `Imitation`, or NaN if the layer imitated no trained kernel
    noise_db: Tensor  # the layer's, on the model that it was trained on

    def __init__(
        self, settings: AirCnnSettings, layout: Layout, task: Task, continuous: bool = False
    ) -> None:
        super().__init__(settings, layout, task)
        task.require_classes()
        typical = task.train.batch(slice(_TYPICAL_SAMPLES), "cpu")[0]
        if typical.ndim not in (3, 4):
            raise InputError(f"AirCNN takes images, not samples of shape {list(typical.shape[1:])}")
        self.register_buffer("typical", typical, persistent=False)
        self.register_buffer("imitation", torch.full((2,), torch.nan))
        self.register_buffer("noise_db", torch.tensor(torch.nan))
        self._size = math.ceil(typical.shape[-2] / 2), math.ceil(typical.shape[-1] / 2)
        # The layer's draws depend on the antennas, and the digital weights must not.
        with torch.random.fork_rng(devices=()):
            self.layer = OtaConv2d(
                settings.in_channels,
                settings.out_channels,
                settings.kernel_size,
                layout,
                settings.scheme,
                stride=settings.stride,
                padding=settings.margin,
                bias=False,  # batch normalisation follows
                dtype=torch.complex64,
                continuous=continuous,
                power_db=settings.power_db,
            )
        size = self.layer.window.output_size(*self._size)
        if math.prod(size) / 4 * settings.out_channels * settings.widths[0] > MAX_HEAD_WEIGHTS:
            raise InputError("the first fully connected layer passes the limit of 2^26 weights")
        self.front = Front(1 if typical.ndim == 3 else typical.shape[1], settings.in_channels)
        self.digital = DigitalConv(settings, self.layer.window)
        self.head = Head(settings, size, len(task.classes))
        self._inherited = False
        self._in_software = False  # the digital bound, whose middle layer is `digital`
        self._found = Findings()

    @classmethod
    def variant(
        cls, name: str, settings: AirCnnSettings, layout: Layout, task: Task, continuous: bool
    ) -> System | None:
        if name != "digital":
            return None
        network = cls(settings, Wire(layout).layout, task, continuous)
        network._in_software = True
        return network

    def check_channel(self, fading: FadingSettings | None, folder: Path) -> None:
        if not fading:
            return
        if stored := fading.channels(folder):
            if stored.sizes["n"] > 1:
                raise InputError("a kernel holds for one channel: give a channels_file of one")
        elif fading.fresh or fading.rx_range_m:
            raise InputError(
                "a kernel holds for one channel: set fading.fresh = false, and no rx_range_m"
            )

    def idle_rules(self, on_a_bench: bool) -> list[IdleRule]:
        keys = "start_with", "imitation_steps"
        return [(keys, not self._inherited, "a run with experiment.start_from")]

    def forward(self, inputs: Tensor, channel: Channel) -> Tensor:
        sent = self.front(inputs)
        middle = self.digital(sent) if self._in_software else self.layer.over(channel, sent)
        return self.head(as_real(middle))

    def receiver_parameters(self) -> Iterator[nn.Parameter]:
        pointwise = [] if self.layer.pointwise is None else [self.layer.pointwise]
        return iter([self.layer.combiner, *pointwise, *self.head.parameters()])

    def inherit(self, stored: Mapping[str, Mapping[str, Tensor]], name: str) -> None:
        """Take over an earlier run's network, which may have had another scheme or channel."""
        source = "digital" if name == "digital" and name in stored else self.settings.start_with
        if source not in stored:
            raise InputError(f"it holds no {source} network, which model.start_with asks for")
        # A cell table and a data set's fingerprint describe this run, and are no weights.
        weights = stored[source]
        own = {k: v for k, v in self.state_dict().items() if not k.endswith(_OF_THIS_RUN)}
        unfit = [k for k, v in own.items() if k not in weights or weights[k].shape != v.shape]
        for key in unfit:
            if not key.startswith("layer."):
                raise InputError(f"its model is of another shape (at {key})")
        whole = not unfit and source != "digital" and name == MAIN
        taken = (k for k in own if whole or not k.startswith("layer."))
        self.load_state_dict({key: weights[key] for key in taken}, strict=False)
        self._inherited = True

    @torch.no_grad()
    def before_training(self, channel: Channel) -> None:
        """Give the layer the kernel of `digital`, unless it was trained for just this `channel`."""
        kernel = self.digital.kernel()
        if self._in_software or (
            self._inherited
            and self.layer.equaliser.any()
            and findings.error_db(self.layer.kernel(channel), kernel) < _SAME_KERNEL_DB
            and abs(self.layer.noise_db(channel) - self.noise_db) < _SAME_NOISE_DB
        ):
            return
        steps = self.settings.imitation_steps * self._inherited
        made = self.layer.imitate(kernel, channel, inputs=self._typical_inputs(), steps=steps)
        if self._inherited:
            self.imitation.copy_(torch.tensor(list(asdict(made).values())))

    @torch.no_grad()
    def after_training(self, channel: Channel) -> None:
        self.digital.weight.copy_(torch.view_as_real(self.layer.air_kernel(channel)))
        if self.digital.pointwise is not None and self.layer.pointwise is not None:
            self.digital.pointwise.copy_(self.layer.pointwise)
        if model_of(channel):
            self.noise_db.fill_(self.layer.noise_db(channel))

    @torch.no_grad()
    def before_test(self, channel: Channel) -> None:
        self._found = findings.measured(
            self.layer, channel, self._typical_inputs(), self.digital.kernel(), self.imitation
        )

    def findings(self, systems: Mapping[str, System], tally: Tally) -> Findings:
        return self._found

    def traffic(self, samples: int) -> Traffic:
        return Traffic(*self.layer.traffic(samples, *self._size))

    def _typical_inputs(self) -> Tensor:
        training = self.front.training
        inputs: Tensor = self.front.eval()(self.typical)
        self.front.train(training)
        return inputs
