"""What is measured before the test set: packet errors by length, and each rule's accuracy."""

import math
from dataclasses import dataclass

import numpy as np

from hil.channels.seam import Channel
from hil.common.progress import progress
from hil.common.seeds import stream
from hil.planning.accuracy import tied_best
from hil.planning.packets import shannon_length, urllc_length
from hil.planning.surrogates import Surrogate
from hil.systems.lola.rounds import Rounds

MAX_LENGTHS = 600  # with more, only the longest for each number of views is a candidate
_FIRST_PACKETS, _PACKETS_AT_ONCE = 64, 4096
_HOPELESS = 0.02  # a length at which no more of the first packets arrive gets no others
_CLEAN_LENGTHS = 3  # after so many in a row without an error, longer ones are taken to have none
_FIRST_ROUNDS, _ROUNDS_AT_ONCE = 128, 2048
_SIGMAS = 3


@dataclass(frozen=True)
class Errors:
    """The packets of one length. `rates` is `[cases, sensors]`."""

    sent: int
    lost: int  # failed their CRC, or passed it with wrong bits
    undetected: int  # the latter
    rates: np.ndarray


class Survey:
    """The lengths that the rules choose for `rounds`, and the evidence on them.

    Unless `thorough`, only the longest length for each number of views is a candidate.
    """

    def __init__(self, rounds: Rounds, thorough: bool = True) -> None:
        self.rounds, self.uplink = rounds, rounds.uplink
        self.errors: dict[int, Errors] = {}
        self.right: dict[int, np.ndarray] = {}  # by length, whether each round was classified right
        self._every = self.uplink.lengths
        self.lengths = list(self._every)
        if not thorough or len(self.lengths) > MAX_LENGTHS:
            self.lengths = self._longest()
        self.chosen = self._by_theory()

    @property
    def surrogate(self) -> Surrogate:
        scene, uplink = self.rounds.scene, self.uplink
        bits, active = uplink.settings.packet_bits, uplink.settings.active
        gain = scene.least_gain or 0.0
        return Surrogate(uplink.budget, bits, uplink.snr, len(scene.classes), gain, active)

    def planned(self, length: int) -> float:
        """The accuracy that the packet errors lead one to expect: measured ones, if there are."""
        return self.rounds.expected(length, self._rates(length))

    def measure(self, channel: Channel) -> None:
        """Send random packets at each length, and plan again from those that are lost."""
        if not self.uplink.code:
            return
        lengths, clean = (
            sorted({*self.lengths, *filter(self.rounds.views, self.chosen.values())}),
            0,
        )
        with progress(
            f"Measuring packet errors ({self.uplink.patterns.name})", len(lengths)
        ) as tick:
            for length in lengths:
                if clean < _CLEAN_LENGTHS:
                    self.errors[length] = self._count(channel, length)
                    clean = 0 if self.errors[length].lost else clean + 1
                tick()
        # A shorter packet that brings no further view could win only by a lucky count.
        self.chosen["measured"] = self._best(self._longest())[-1]

    def race(self, channel: Channel, brute_force: bool) -> None:
        """Run the same test rounds at each rule's length, and with `brute_force` at every other.

        One of those others drops out once it is clearly behind the leader.
        """
        labels, kept = self.rounds.scene.labels, set(self.chosen.values())
        total = min(self.uplink.settings.trial_rounds, len(labels))
        running, done = sorted({*kept, *self.lengths * brute_force}), 0
        self.right = {length: np.zeros(0, bool) for length in running}
        with progress(f"Trying lengths ({self.uplink.patterns.name})", len(_stages(total))) as tick:
            for end in _stages(total):
                numbers, done = np.arange(done, end), end
                for length in running:
                    right = self.rounds.decide(channel, numbers, length) == labels[numbers]
                    self.right[length] = np.append(self.right[length], right)
                leader = max(running, key=lambda length: self.right[length].sum())
                running = [n for n in running if n in kept or not self._behind(n, leader)]
                tick()
        if brute_force:
            self.chosen["brute_force"] = leader

    def _longest(self) -> list[int]:
        """For each number of views."""
        lengths = np.array(self._every)
        return lengths[np.diff(self.uplink.budget.views(lengths), append=0) != 0].tolist()

    def _rates(self, length: int) -> np.ndarray:
        if not self.errors:
            return self.uplink.approximate_errors(length)
        return self.errors[
            max((n for n in self.errors if n <= length), default=min(self.errors))
        ].rates

    def _best(self, lengths: list[int]) -> list[int]:
        accuracy = np.array([self.planned(length) for length in lengths])
        success = [1 - self._rates(length).mean() for length in lengths]
        arrivals = self.uplink.budget.views(np.array(lengths)) * success
        return [lengths[place] for place in tied_best(accuracy, arrivals)]

    def _behind(self, length: int, leader: int) -> bool:
        """McNemar's test on the rounds where the two differ."""
        lead = self.right[leader].astype(int) - self.right[length]
        return bool(lead.sum() > _SIGMAS * math.sqrt(np.count_nonzero(lead)))

    def _by_theory(self) -> dict[str, int]:
        uplink, settings = self.uplink, self.uplink.settings
        bits, best = settings.packet_bits, self._best(self.lengths)[0]
        # With snapshots of an unknown discriminant gain, the paper searches its lookup table.
        by_table = settings.mode == "multi-snapshot" and self.rounds.scene.least_gain is None
        smooth = best if by_table else min(self.surrogate.best_length(), self._every[-1])
        return {
            "measured": best,
            "theory_best": best,
            "surrogate": self._sendable(smooth),
            "urllc": self._sendable(urllc_length(bits, uplink.snr, settings.urllc_error)),
            "shannon": self._sendable(shannon_length(bits, uplink.snr)),
        }

    def _sendable(self, length: int) -> int:
        """A rule's length, up to the end of its slot and within the code's range."""
        length = self.uplink.budget.filled(length)
        fits = self.rounds.views(length)
        return min(max(length, self._every[0]), self._every[-1]) if fits else length

    def _count(self, channel: Channel, length: int) -> Errors:
        uplink, settings = self.uplink, self.uplink.settings
        rng, places = stream(self.rounds.scene.seed, "packets", length), uplink.patterns.choice.size
        wanted, step = math.ceil(settings.packets / places), math.ceil(_FIRST_PACKETS / places)
        lost, each, undetected = np.zeros(uplink.patterns.choice.shape, int), 0, 0
        while step := min(step, wanted - each):
            shape = (step * uplink.cases, uplink.sensors)
            levels = rng.integers(2**settings.bits, size=(*shape, settings.features))
            on = np.ones(shape, bool)
            heard, passed = uplink.send(channel, np.arange(shape[0]), levels, length, on)
            intact = (heard == levels).all(2)
            lost += (~(passed & intact)).reshape(step, *lost.shape).sum(0)
            undetected += int((passed & ~intact).sum())
            each += step
            hopeless = lost.mean() >= (1 - _HOPELESS) * each
            step = 0 if hopeless else math.ceil(_PACKETS_AT_ONCE / places)
        return Errors(each * places, int(lost.sum()), undetected, lost / each)


def _stages(total: int) -> list[int]:
    """Where each stage of a race ends."""
    ends = [min(_FIRST_ROUNDS, total)]
    while ends[-1] < total:
        ends.append(min(ends[-1] + min(ends[-1], _ROUNDS_AT_ONCE), total))
    return ends
