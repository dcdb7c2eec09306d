"""Whether a bench works, and if not, why."""

from hil.doctor.examination import diagnose
from hil.doctor.findings import Diagnosis, Finding

__all__ = ["Diagnosis", "Finding", "diagnose"]
