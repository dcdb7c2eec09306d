"""A `[model]` setting that cannot act, and a smaller experiment than was asked, are refused."""

import pytest

import hil
from hil import config
from hil.bench import Bench
from hil.common.errors import InputError
from hil.loop.experiment import Experiment, split_overrides
from hil.loop.idle import refuse_idle_model_keys
from hil.loop.plan import Plan
from hil.studies.file import Grid

DIGITS = {"data.name": "digits"}
ONE_STREAM = {"model.streams": 1}


@pytest.mark.parametrize(
    ("experiment", "bench", "others", "key", "value"),
    [
        ("minn-digits", None, {}, "encoder_channels", [8]),
        ("minn-digits", None, {}, "knowledge", "free"),
        ("minn-digits", None, {}, "knowledge_width", 8),
        ("minn-digits", None, {}, "samples_per_fade", 8),
        ("minn-digits", None, {}, "warm_up", 0.3),
        ("minn-digits", None, {}, "baseline_uses", 2),
        ("minn-digits", None, {"model.baselines": ["infer_then_transmit"]}, "code_bits", 16),
        ("minn-controller", None, DIGITS, "refresh_samples", 8),
        ("sis-bench", "sim-ris", ONE_STREAM, "precoder", True),
        ("sis-bench", "sim-ris", ONE_STREAM, "combiner", True),
        (
            "d2nn-bench",
            None,
            DIGITS | {"model.input": "amplitude", "model.margin": 0},
            "phase_range_deg",
            90,
        ),
        ("lola-mixture", None, {}, "modulation", "16qam"),
        ("lola-mixture", None, {}, "packets", 64),
        ("lola-mixture", None, {}, "list_size", 4),
        ("lola-mixture", None, {}, "switch_ms", 0.1),
        ("lola-mixture", None, {"model.trial_rounds": 0}, "unfocused_patterns", 4),
        ("lola-fashion", "sim-ris", DIGITS, "patterns", "each"),
    ],
)
def test_a_setting_that_cannot_act_is_refused(experiment, bench, others, key, value):
    with pytest.raises(InputError, match=f"model.{key} has no effect here"):
        Plan.make(experiment, bench, others | {f"model.{key}": value}, None, "cpu")


def test_four_streams_on_one_antenna_are_refused_before_a_device_opens(tmp_path, mocker):
    opened = mocker.spy(Bench, "__enter__")
    with pytest.raises(InputError, match=r"model\.streams is 4, .* allow only 1"):
        hil.run("sis-bench", bench="sim-ris", out=tmp_path / "run")
    assert not opened.called


def test_one_stream_claims_no_precoding():
    plan = Plan.make("sis-bench", "sim-ris", ONE_STREAM, None, "cpu")
    assert plan.new_system(plan.layout).in_the_air.startswith("the focusing of one stream")


@pytest.mark.parametrize("scale", ["quick", "paper"])
@pytest.mark.parametrize("name", [n for n in config.presets("study") if n.startswith("minn")])
def test_no_point_of_a_minn_study_is_refused(name, scale):
    for point in Grid.load(name, scale).points:
        experiment = Experiment.load(point.sources.experiment, split_overrides(point.overrides)[0])
        unbuilt = experiment.system.__new__(experiment.system)  # the rules need only the settings
        unbuilt.settings = experiment.model
        refuse_idle_model_keys(unbuilt, on_a_bench=not experiment.file.fading)
