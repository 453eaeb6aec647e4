"""Record, replay, analyse and export motion."""

from locomotion.gait.exporting import export
from locomotion.gait.file import save_gait
from locomotion.gait.motion import Gait
from locomotion.gait.recording import record
from locomotion.gait.replaying import Replay, replay
from locomotion.gait.reporting import Report, report
from locomotion.gait.resimulation import Resimulation, resimulate
from locomotion.gait.sources import load_gait

__all__ = [
    "Gait",
    "Replay",
    "Report",
    "Resimulation",
    "export",
    "load_gait",
    "record",
    "replay",
    "report",
    "resimulate",
    "save_gait",
]
