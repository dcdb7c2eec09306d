"""Which exchanges the faults strike, and what they do to a reply."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hil.common.errors import InputError
from hil.emulate import Emulation
from hil.sim_backends.emulators.faults import Faults, FaultSettings


def drawn(name="ris", **keys):
    faults = Faults(FaultSettings(**keys), name)
    return [faults.draw("request") for _ in range(500)]


def test_a_chance_repeats_with_its_seed_and_device():
    first = drawn(drop=0.2)
    assert 70 < first.count("drop") < 130
    assert first == drawn(drop=0.2)
    assert first not in (drawn(drop=0.2, seed=1), drawn("sdr", drop=0.2))


def test_a_list_counts_only_the_requests_that_match():
    faults = Faults(FaultSettings(on="set", late=[2], die=[3], drop=[3]), "ris")
    requests = ["SET 1", "GET", "SET 2", "GET", "SET 3"]
    assert [faults.draw(request) for request in requests] == [None, None, "late", None, "die"]


@given(st.binary(min_size=1), st.integers(0, 99))
def test_garbling_changes_one_byte(reply, seed):
    sent = []
    Faults(FaultSettings(seed=seed), "ris").deliver("garble", reply, sent.append)
    assert sum(a != b for a, b in zip(reply, sent[0], strict=True)) == 1


def test_a_split_reply_arrives_whole_and_a_dead_device_stays_away():
    faults, sent = Faults(FaultSettings(), "ris"), []
    for fault in ("drop", "split", "die"):
        assert not faults.away
        faults.deliver(fault, b"#OK\n", sent.append)
    assert (len(sent), b"".join(sent), faults.away) == (2, b"#OK\n", True)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [({"drop": 9}, "drop"), ({"dorp": 0.1}, "did you mean 'drop'"), ({"overflow": 1}, "overflow")],
)
def test_a_wrong_fault_is_refused_with_its_place(keys, cause):
    with pytest.raises(InputError, match=rf"emulation\.ris\.faults.*{cause}"):
        Emulation("sim-ris", {"emulation.ris.faults": keys})
