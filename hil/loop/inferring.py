"""The inference stage: the test set through the air, with the twin checked as it goes."""

from dataclasses import asdict, replace
from pathlib import Path

from torch import Tensor

from hil.bench import Bench
from hil.calibration.fitting.coverage import MIN_PATTERNS
from hil.calibration.twin import Twin
from hil.channels.bench import BenchChannel, Verdict
from hil.common.errors import RunError
from hil.common.layout import take
from hil.common.progress import log, progress
from hil.common.stored import RECALIBRATION
from hil.daily.setting import leave_on_board
from hil.link.radio import RadioLink
from hil.loop.calibrating import keep_twin, note_bench_use
from hil.loop.models import Models
from hil.loop.plan import Plan
from hil.loop.scoring import (
    SymbolMonitor,
    answer,
    before_test,
    controls,
    note_score,
    score,
    score_control,
    spans,
)
from hil.loop.training import (
    adapt_on_bench,
    checkpoint,
    forget_checkpoints,
    limit_notes,
    note_models,
    train_models,
)
from hil.report.exhibits import Findings
from hil.runs.folder import Run
from hil.sounding.campaign import calibrate_bench
from hil.training.capabilities import HasFindings
from hil.training.checkpoint import Checkpoint
from hil.training.system import MAIN, System
from hil.training.tally import Tally

RECALIBRATION_SHARE = 0.4  # of the first calibration's probes
_MUCH_WORSE_DB = 4.0  # an update this far behind the old twin is done again with all the probes


def infer_into(run: Run, plan: Plan, models: Models, twin: Twin | None) -> None:
    """Record the figure over the air, and the controls."""
    if twin is None:
        tested, tally = models.systems, _on_fading(run, plan, models)
    else:
        with plan.open_bench("infer") as bench:
            run.metrics["provenance"] = bench.provenance
            run.note_devices("infer", bench.identities)
            tested, tally = _OnBench(run, plan, models, twin, bench).infer()
            _leave_trained_pattern(tested[MAIN], bench)
        note_bench_use(run, "infer", bench)
    main = tested[MAIN]
    found = main.findings(tested, tally) if isinstance(main, HasFindings) else Findings()
    notes = [*limit_notes(run), *found.notes, *(plan.channels.notes() if plan.channels else ())]
    shown = {"tables": found.tables, "notes": notes}
    run.metrics |= {**found.figures, **{key: value for key, value in shown.items() if value}}
    run.details["charts"] = [asdict(chart) for chart in found.charts]
    run.save()
    forget_checkpoints(run)


def _leave_trained_pattern(system: System, bench: Bench) -> None:
    """The controls and checks wrote other patterns. Of several trained states, the first stays."""
    if (surfaces := system.surfaces).in_use and surfaces.static and not surfaces.continuous:
        leave_on_board(bench, take(surfaces.codes(), 0))


def _on_fading(run: Run, plan: Plan, models: Models) -> Tally:
    system, channel = models.systems[MAIN], plan.fading("test")
    assert plan.experiment.file.fading
    run.metrics["provenance"] = plan.experiment.file.fading.provenance
    before_test(system, channel)
    monitor = SymbolMonitor(channel)
    with progress("Testing", len(spans(plan))) as tick:
        tally = score(system, monitor, plan, tick=tick)
    _note_main(run, models, tally)
    monitor.note(run, plan, channel.noise_power)
    for name in controls(plan):
        score_control(run, name, models, channel, plan, tally)
    return tally


def _note_main(run: Run, models: Models, tally: Tally) -> None:
    note_score(run, models.systems[MAIN], MAIN, tally)
    run.details |= tally.details()


class _OnBench:
    """Counts a batch only once a later check has found the twin still true."""

    _prepared: bool  # whether the present main system has had its `before_test`

    def __init__(self, run: Run, plan: Plan, models: Models, twin: Twin, bench: Bench) -> None:
        self._run, self._plan, self._bench = run, plan, bench
        self._settings = plan.experiment.file.inference
        updated = any(name.endswith("updated") for name in twin.scores.candidates)
        self._full_probes = round(twin.scores.probes / (RECALIBRATION_SHARE if updated else 1))
        self._drift = run.metrics["drift"] = {"checks": [], "recalibrations": [], "stale": False}
        self._tested: dict[str, System] = {}
        self._use(models, twin)

    def infer(self) -> tuple[dict[str, System], Tally]:
        """Test every variant. Return those tested, which drift may replace, and the main score."""
        self._still_true(self._air.verdict)
        batches, tally = spans(self._plan), self._models.systems[MAIN].tally()
        pending: list[tuple[Tensor, Tensor]] = []
        done, checked_s = 0, self._bench.elapsed_s
        while done < len(batches) and (stored := self._saved(done).stored):
            tally.add(stored["batch"]["outputs"], stored["batch"]["targets"])
            done += 1
        self._prepare_main()
        with progress("Sending the test set", len(batches) - done) as tick:
            while done < len(batches):
                self._prepare_main()
                span = batches[done + len(pending)]
                pending.append(answer(self._models.systems[MAIN], self._monitor, self._plan, span))
                tick()
                due = self._bench.elapsed_s - checked_s >= self._settings.check_every_s
                if due or done + len(pending) == len(batches):
                    if self._still_true(self._air.verify()):
                        for batch in pending:
                            tally.add(*batch)
                            kept = {"batch": dict(zip(("outputs", "targets"), batch, strict=True))}
                            self._saved(done).offer(kept.copy, force=True)
                            done += 1
                    pending, checked_s = [], self._bench.elapsed_s
        run = self._run
        _note_main(run, self._models, tally)
        if tally.metric == "power_db":  # the twin may be of another instrument's log
            run.metrics["unit"] = self._bench.meter.spec.unit if self._bench.meter else "dB"
        self._monitor.note(run, self._plan, self._air.noise_power)
        run.metrics["link"] = {"faint_readings": self._air.faint}
        run.save()
        self._tested[MAIN], facts = self._models.systems[MAIN], run.metrics["model"]
        for name in controls(self._plan):
            if name == "scrambled":
                self._prepare_main()
            # Drift would harm a control alone, and so flatter the figure that it is set against.
            score_control(run, name, self._models, self._air, self._plan, tally)
            while name != "scrambled" and not self._still_true(self._air.verify()):
                score_control(run, name, self._models, self._air, self._plan, tally)
            if name != "scrambled":
                self._tested[name] = self._models.systems[name]
        run.metrics["model"] = facts
        session = self._air.session
        run.metrics["link"] |= {
            "coherence": session.path.coherence,
            "retaken_shots": session.retaken,
        }
        if isinstance(link := session.link, RadioLink):
            run.metrics["link"] |= {
                "carrier_offset_hz": link.offset_hz,
                "frames": dict(link.counts),
            }
        return self._models.systems | self._tested, tally

    def _prepare_main(self) -> None:
        if not self._prepared:
            before_test(self._models.systems[MAIN], self._air)
            self._prepared = True

    def _saved(self, batch: int) -> Checkpoint:
        return checkpoint(self._run, f"batch {batch}", self._bench)

    def _use(self, models: Models, twin: Twin) -> None:
        if models.references is not None:
            twin = replace(twin, references=replace(twin.references, response=models.references))
        self._models, self._air = models, BenchChannel(self._bench, twin)
        self._air.true_level = not self._plan.experiment.system.sends_symbols
        self._monitor = SymbolMonitor(self._air)
        self._prepared = False

    def _still_true(self, verdict: Verdict) -> bool:
        """Record a check. If it finds the twin stale, start over from a new one."""
        self._drift["checks"].append(asdict(verdict) | {"time_s": self._bench.elapsed_s})
        if not verdict.stale(self._settings.stale_db):
            return True
        log.warning("The bench has drifted: it has changed by %.1f dB", verdict.change_db)
        if not self._settings.max_recalibrations:
            self._drift["stale"] = True
            return True
        if len(self._drift["recalibrations"]) >= self._settings.max_recalibrations:
            raise RunError("the bench keeps drifting faster than it can be calibrated")
        self._recalibrate()
        return False

    def _recalibrate(self) -> None:
        run, plan, old = self._run, self._plan, self._air.twin
        twin, folder = self._calibrate(old, round(RECALIBRATION_SHARE * self._full_probes))
        worse_db = max(old.validation_db + _MUCH_WORSE_DB, self._settings.stale_db)
        if twin.validation_db > worse_db or (old.usable and not twin.usable):
            twin, folder = self._calibrate(old, self._full_probes)
        models = train_models(run, plan, twin)
        if plan.experiment.file.training.trainer != "twin":
            adapt_on_bench(run, plan, models, BenchChannel(self._bench, twin))
        models.save(folder)
        note_models(run, plan, models, twin)
        self._use(models, twin)

    def _calibrate(self, start: Twin, probes: int) -> tuple[Twin, Path]:
        run, experiment, events = self._run, self._plan.experiment, self._drift["recalibrations"]
        folder = run.path / f"{RECALIBRATION}{len(events) + 1}"
        folder.mkdir()
        twin, sounding = calibrate_bench(
            self._bench,
            experiment.file.calibration.model_copy(update={"probes": max(MIN_PATTERNS, probes)}),
            experiment.seed + len(events) + 1,
            self._plan.device,
            folder=folder,
            start=start,
        )
        twin.save(folder)
        before_db = run.metrics["twin"]["nmse_db"]
        event = {"folder": folder.name, "probes": twin.scores.probes, "old_nmse_db": before_db}
        events.append(event | {"tested_before": list(self._tested)})
        keep_twin(run, twin, sounding.measurements)
        return twin, folder
