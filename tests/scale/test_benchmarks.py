"""The benchmarks run, at small sizes, and time nothing whose outputs disagree."""

import json

import pytest

from benchmarks import aircnn, record, stack
from benchmarks.__main__ import main
from hil.calibration.stack import Stack
from hil.common.errors import RunError
from hil.layers.conv import SCHEMES


def test_the_stack_benchmarks_agree_with_their_peer():
    figures = [*stack.fed(22, 3, batch=8, rounds=1).values(), stack.per_sample(20, 2, 4, 1)]
    assert all(0 < figure["disagreement"] < 1e-4 for figure in figures)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_aircnn_forms_agree_with_the_plain_convolution(scheme):
    assert 0 < aircnn.scheme(scheme, 3, 4, batch=4, rounds=1)["disagreement"] < 1e-3


def test_a_wrong_stack_is_not_timed(monkeypatch):
    monkeypatch.setattr(Stack, "_hop", lambda _: lambda fields: fields)
    with pytest.raises(RunError, match="disagree"):
        stack.per_sample(8, 2, 4, 1)


def test_the_command_prints_one_json_object(monkeypatch, capsys):
    monkeypatch.setattr(record.measure, "__defaults__", (50, 1))
    main(["--json", "record"])
    (key, figures), *others = json.loads(capsys.readouterr().out).items()
    assert (key, others) == ("record", [])
    assert figures["ratio"] == figures["peer_s"] / figures["product_s"]
    assert figures["met"] == (figures["ratio"] >= 10)


def test_an_unknown_key_is_refused_before_anything_runs(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["record", "stack"])
    assert "no benchmark is called stack" in capsys.readouterr().err
