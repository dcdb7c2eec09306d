"""The systems that make states in their own ways, on fading models with tied cells."""

import numpy as np
import pytest
import torch

from hil.calibration.states import codes_of
from hil.channels.knowledge import Knowledge
from hil.channels.models import one_fade
from hil.common.errors import InputError
from hil.loop.plan import Plan
from hil.systems.minn.informed import Controller
from tests.diffractive import rig as diffractive
from tests.sis import rig as sis

TIED = {"fading.surfaces.ris": {"rows": 3, "cols": 4, "bits": 2, "tied": "columns"}}


def test_a_controller_and_its_knowledge_work_by_control():
    torch.manual_seed(0)
    plan = Plan.make("minn-fading", None, TIED | {"data.name": "digits"}, None, "cpu")
    layout, channel = plan.layout, plan.fading("test")
    weights = plan.new_system(layout, continuous=False).surfaces
    controller = Controller(5, 32, layout)
    torch.nn.init.normal_(controller.layers[-1].weight, std=30)
    states = controller(100 * torch.randn(6, 5), weights)
    codes = layout.checked(codes_of(states), batch=True)["ris"]
    assert len(np.unique(codes, axis=0)) > 1
    with one_fade(channel, 6) as links:
        direct, cascade = Knowledge(layout, "free", None, True, 1)(channel, links, 6)
        cells = channel.cascade(links, states).flatten(2)
    columns = cells.unflatten(1, (3, 4)).sum(1)
    assert torch.allclose(cascade, columns.flatten(1), atol=1e-6)
    assert direct.shape == (6, 16)


def test_alignment_turns_whole_columns_and_gains():
    torch.manual_seed(0)
    ties = {"fading.surfaces.tx.tied": "rows", "fading.surfaces.rx.tied": "rows"}
    plan = Plan.make("sis-4qam", None, sis.SMALL | ties, None, "cpu")
    system, channel = plan.new_system(plan.layout, continuous=True), plan.fading("test")

    def gain():
        return system._sounded(system.states(), channel).diagonal(dim1=-2, dim2=-1).abs().prod()

    before = gain()
    system._align(channel)
    assert gain() > 2 * before
    assert all(s.response.diff(dim=-1).abs().max() == 0 for s in system.states().values())


def test_a_tied_surface_cannot_show_a_sample():
    with pytest.raises(InputError, match="sim are tied by columns, so it cannot show a sample"):
        diffractive.plan({"fading.surfaces.sim.tied": "columns"})
