from contextlib import contextmanager

import pytest

from hil.studies.worker import outcome_of


@pytest.fixture
def ran(monkeypatch):
    """Do jobs in this process, which spares each test a worker's start. Lists those done."""
    jobs_done = []

    def run(jobs, content):
        for job in jobs:
            jobs_done.append(job)
            yield job, outcome_of(job, content)

    monkeypatch.setattr("hil.studies.sweep.local", contextmanager(lambda workers: (yield run)))
    return jobs_done
