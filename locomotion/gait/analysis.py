"""The tables of a gait analysis."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from locomotion.errors import InputError
from locomotion.gait import curves, energy, kinetics
from locomotion.gait.analysis_notes import format_verdict, list_notes
from locomotion.gait.events import OPPOSITE_SIDE, Step, Stride
from locomotion.gait.filtering import filter_motion
from locomotion.gait.motion import Gait
from locomotion.gait.segmentation import EventDefinition, Segmentation
from locomotion.gait.spatiotemporal import MEASURE_NAMES, MIN_TRAVEL_M
from locomotion.model.legs import find_legs, get_coordinate_sides
from locomotion.model.metabolic_parameters import MetabolicParameters, select_metabolic_parameters
from locomotion.model.sides import SIDE_NAMES
from locomotion.motion.filtering import DEFAULT_LOWPASS_HZ
from locomotion.physics.poses import compute_weight_n

PERCENT = np.arange(101)
_MIN_MEASURED_FRACTION = 0.9
_LOAD_LABELS = {part: f"{part} force (body weights)" for part in ("hip", "knee", "ankle", "socket")}
_LOAD_LABELS["socket_torque"] = "socket torque (N m/kg)"


@dataclass(frozen=True)
class AnalysisOptions:
    lowpass_hz: float = DEFAULT_LOWPASS_HZ
    specific_tension_mpa: float | None = None

    def __post_init__(self) -> None:
        if not (self.lowpass_hz == 0 or 0.5 <= self.lowpass_hz < math.inf):
            raise InputError(f"lowpass_hz={self.lowpass_hz}: expected a cutoff of at least 0.5 Hz, or 0 for no filter")
        if self.specific_tension_mpa is not None and not 0.05 <= self.specific_tension_mpa <= 5:
            raise InputError(
                f"specific_tension_mpa={self.specific_tension_mpa}: expected 0.05 to 5 MPa (1 MPa is 100 N/cm^2)"
            )


class Analysis:
    """Each table is computed on first access, and is empty if the gait lacks its inputs."""

    def __init__(
        self,
        gait: Gait,
        segmentation: Segmentation | None = None,
        options: AnalysisOptions | None = None,
        source: Gait | None = None,
    ) -> None:
        """If `gait` is cropped from `source`, the filter runs over all of `source`, as in OpenSim's tools."""
        self.gait, self.options, self._source = gait, options or AnalysisOptions(), source or gait
        self.segmentation = segmentation or Segmentation(gait, EventDefinition())
        self.pattern = self.segmentation.pattern
        """`walking`, `running`, `hopping`, `standing`, `falling` or `no strides`."""
        self.fell_at_s = self.segmentation.fall_time_s

    @property
    def verdict(self) -> str:
        return format_verdict(self.segmentation)

    @cached_property
    def notes(self) -> list[str]:
        """The assumptions, and what is omitted and why."""
        return list_notes(self)

    @cached_property
    def events(self) -> pd.DataFrame:
        """Each foot strike and toe-off."""
        rows = [
            (time_s, SIDE_NAMES[side], event)
            for side, stances in self.segmentation.stances.items()
            for stance in stances
            for time_s, event in ((stance.strike_s, "foot strike"), (stance.off_s, "toe-off"))
            if self.gait.time_s[0] <= time_s <= self.gait.time_s[-1]
        ]
        return pd.DataFrame(sorted(rows), columns=["time_s", "side", "event"])

    @cached_property
    def strides(self) -> pd.DataFrame:
        """A row for each steady stride. Its step is the one that ends it."""
        return self._tabulate(self.segmentation.strides)

    @cached_property
    def transient_strides(self) -> pd.DataFrame:
        """The strides of a start, a stop or a pause, which no mean includes."""
        return self._tabulate(self.segmentation.transient_strides)

    @cached_property
    def measures(self) -> pd.DataFrame:
        """Means, standard deviations and the asymmetry, 100 (right - left) / their mean, over strides or else steps."""
        rows = self.strides if self.segmentation.strides else self._tabulate(self.segmentation.steps)
        values = rows[MEASURE_NAMES].astype(float)
        table = {"mean": values.mean()}
        for side in SIDE_NAMES.values():
            side_values = values[rows["side"] == side]
            table |= {side: side_values.mean(), f"{side} sd": side_values.std()}
        magnitude = (table["right"].abs() + table["left"].abs()) / 2
        is_defined = (magnitude > 0) & (not self.segmentation.is_half_cycle)
        table["asymmetry (%)"] = 100 * (table["right"] - table["left"]) / magnitude.where(is_defined)
        return pd.DataFrame(table).dropna(how="all")

    @cached_property
    def signals(self) -> pd.DataFrame:
        """Every curve over time, with columns by kind, name and side. `curves.UNITS` has each kind's unit."""
        columns = {(curve.kind, curve.name, SIDE_NAMES[curve.side]): curve.values for curve in self._curves}
        return _make_table(columns, self._time_index, ["kind", "name", "side"])

    @cached_property
    def cycle(self) -> pd.DataFrame:
        """The `mean` and `sd` of every curve over its side's strides, at each percent of the gait cycle."""
        columns = {}
        times_s = {
            (side, kinetic): self._get_cycle_times_s(side, kinetic) for side in "rl" for kinetic in (False, True)
        }
        values = {(curve.kind, curve.name, curve.side): curve.values for curve in self._curves}
        for curve in self._curves:
            opposite_values = values.get((curve.kind, curve.name, OPPOSITE_SIDE[curve.side]))
            if opposite_values is None and self.segmentation.is_half_cycle:
                continue
            if len(at_s := times_s[curve.side, bool(np.isnan(curve.values).any())]):
                cycles = self.segmentation.sample(curve.values, opposite_values, at_s)
                key = (curve.kind, curve.name, SIDE_NAMES[curve.side])
                columns[*key, "mean"] = cycles.mean(axis=0)
                columns[*key, "sd"] = cycles.std(axis=0, ddof=1) if len(cycles) > 1 else np.full(len(PERCENT), np.nan)
        return _make_table(columns, pd.Index(PERCENT, name="percent"), ["kind", "name", "side", "statistic"])

    @cached_property
    def joint_moments(self) -> pd.DataFrame:
        """By inverse dynamics, in N m or N, with OpenSim's signs. NaN where a foot's force was not measured."""
        moments, model = pd.DataFrame(kinetics.compute_joint_moments(self._motion), self._time_index), self.gait.model
        for side, is_measured in self.segmentation.measured_masks.items() if len(moments.columns) else ():
            joints = model.get_joint_chain(find_legs(model)[side].foot)
            moments.loc[~is_measured, [c.name for joint in joints for c in joint.coordinates if not c.locked]] = np.nan
        return moments

    @cached_property
    def applied_moments(self) -> pd.DataFrame:
        """What a simulation's muscles, motors, limits and springs applied. Empty for a measured motion."""
        return self.joint_moments if self.gait.episode else pd.DataFrame({}, self._time_index)

    @cached_property
    def moment_arms(self) -> pd.DataFrame:
        """In meters, by muscle and coordinate, with OpenSim's signs."""
        return _make_table(kinetics.compute_moment_arms(self._motion), self._time_index, ["muscle", "coordinate"])

    @cached_property
    def joint_loads(self) -> pd.DataFrame:
        """A simulation's joint reaction forces in N, and its socket's force and torque, as `joint_load.*` signals."""
        loads = kinetics.compute_joint_loads(self.gait)
        return pd.DataFrame({name.partition(".")[2]: loads[name] for name in sorted(loads)}, self._time_index)

    @cached_property
    def peak_loads(self) -> pd.DataFrame:
        """The mean over strides of each load's peak magnitude, by side. Without strides, the motion's peak."""
        peaks: dict[str, dict[str, float]] = {name: {} for name in SIDE_NAMES.values()}
        for part, label in _LOAD_LABELS.items():
            scale = self.gait.model.mass_kg if part == "socket_torque" else compute_weight_n(self.gait.model)
            for side, side_name in SIDE_NAMES.items():
                if (load := self.joint_loads.get(f"{part}_{side}")) is not None:
                    windows_s = self._get_windows_s(side)
                    peaks[side_name][label] = np.mean([load.loc[start:end].max() for start, end in windows_s]) / scale
        return pd.DataFrame(peaks).reindex(_LOAD_LABELS.values()).dropna(how="all")

    @cached_property
    def metabolic_parameters(self) -> MetabolicParameters | None:
        """None unless the gait is a simulation with muscles."""
        if not self.gait.episode or not self.gait.model.muscles:
            return None
        return select_metabolic_parameters(self.gait.episode.model, self.options.specific_tension_mpa)

    @cached_property
    def metabolic_power(self) -> pd.DataFrame:
        """In watts: each muscle's mean over the step that starts at each time, and the `basal` rate."""
        return pd.DataFrame(self._metabolic_powers_w.get("umberger", {}), self._time_index[:-1])

    @cached_property
    def energy(self) -> pd.Series:
        """Over the steady strides or, if there are none, over the whole motion."""
        metrics, sides = self._compute_metabolic_metrics(), get_coordinate_sides(self.gait.model)
        unit = "J/stride" if self.segmentation.strides else "J"
        for name, spring in energy.find_springs(self.gait).items():
            windows_s = self._get_windows_s(sides.get(spring.coordinate))
            stored_j, returned_j = (
                self._sum_within(amounts_j, windows_s) / len(windows_s)
                for amounts_j in energy.compute_spring_energy_j(self._motion, spring)
            )
            metrics |= {f"{name} energy stored ({unit})": stored_j, f"{name} energy returned ({unit})": returned_j}
        return pd.Series(metrics, dtype=float)

    @cached_property
    def _motion(self) -> Gait:
        """The gait with exact or filtered derivatives."""
        if self.gait.episode:
            return self.gait
        return filter_motion(self._source, self.options.lowpass_hz).crop(*self.gait.time_s[[0, -1]])

    @cached_property
    def _metabolic_powers_w(self) -> dict[str, dict[str, np.ndarray]]:
        parameters = self.metabolic_parameters
        return energy.compute_metabolic_power_w(self.gait, parameters) if parameters else {}

    @cached_property
    def _time_index(self) -> pd.Index:
        return pd.Index(self.gait.time_s, name="time_s")

    @cached_property
    def _curves(self) -> list[curves.Curve]:
        motion, heading_rad = self._motion, self._compute_heading_rad()
        moments_nm = {name: column.to_numpy() for name, column in self.joint_moments.items()}
        return [
            *curves.compute_pelvis_curves(motion, heading_rad),
            *curves.compute_joint_curves(motion, moments_nm),
            *curves.compute_force_curves(motion, heading_rad, self.segmentation.measured_masks),
            *curves.compute_activation_curves(motion),
        ]

    def _tabulate(self, intervals: list[Stride] | list[Step]) -> pd.DataFrame:
        surface = self.segmentation.surface
        rows = [
            {"side": SIDE_NAMES[interval.side], "start (s)": interval.start_s}
            | (surface.measure_stride(interval) if isinstance(interval, Stride) else surface.measure_step(interval))
            for interval in intervals
        ]
        return pd.DataFrame(rows, columns=["side", "start (s)", *MEASURE_NAMES])

    def _get_cycle_times_s(self, side: str, requires_forces: bool) -> np.ndarray:
        """Return the time of each percent of a side's strides, shape (strides, 101)."""
        strides = [stride for stride in self.segmentation.strides if stride.side == side]
        times_s = np.array([np.linspace(stride.start_s, stride.end_s, len(PERCENT)) for stride in strides])
        times_s = times_s.reshape(-1, len(PERCENT))
        masks = self.segmentation.measured_masks
        if not requires_forces or side not in masks:
            return times_s
        measured_fractions = self.segmentation.sample(masks[side], masks.get(OPPOSITE_SIDE[side]), times_s).mean(axis=1)
        return times_s[measured_fractions > _MIN_MEASURED_FRACTION]

    def _compute_heading_rad(self) -> np.ndarray:
        """Return the heading about the vertical axis at each sample. Without steps, it is the pelvis's mean yaw."""
        segmentation, time_s = self.segmentation, self.gait.time_s
        intervals: list[Stride | Step] = [*segmentation.strides, *segmentation.transient_strides, *segmentation.steps]
        if not intervals:
            return np.full(len(time_s), segmentation.landmarks.pelvis_yaw_rad.mean())
        middles_s, headings_rad = np.transpose(
            sorted(
                ((i.start_s + i.end_s) / 2, segmentation.surface.compute_heading_rad(i.side, i.start_s, i.end_s))
                for i in intervals
            )
        )
        return np.interp(time_s, middles_s, np.unwrap(headings_rad))

    def _get_windows_s(self, side: str | None = None) -> np.ndarray:
        """Return the (start, end) of a side's strides, else of all strides, else of the motion; shape (windows, 2)."""
        strides, (first_s, last_s) = self.segmentation.strides, self.gait.time_s[[0, -1]]
        if self.segmentation.period_s or not strides:
            return np.array([(first_s, min(last_s, first_s + (self.segmentation.period_s or np.inf)))])
        return np.array([(s.start_s, s.end_s) for s in [s for s in strides if s.side == side] or strides])

    def _sum_within(self, amounts: np.ndarray, windows_s: np.ndarray) -> float:
        """Sum per-step `amounts`, shape (samples - 1,), over all windows."""
        return np.diff(np.interp(windows_s, self.gait.time_s, np.cumulative_sum(amounts, include_initial=True))).sum()

    def _compute_metabolic_metrics(self) -> dict[str, float]:
        if not (parameters := self.metabolic_parameters):
            return {}
        model, windows_s, power_w = self.gait.model, self._get_windows_s(), self.metabolic_power
        duration_s = np.diff(windows_s).sum()
        gross_j = self._sum_within(power_w.sum(axis=1).to_numpy() * np.diff(self.gait.time_s), windows_s)
        metrics = {"metabolic power (W/kg)": gross_j / duration_s / model.mass_kg}
        distance_m = sum(np.linalg.norm(self.segmentation.surface.compute_travel_m("r", *w)) for w in windows_s)
        if self.pattern != "falling" and distance_m > MIN_TRAVEL_M * max(1.5, len(windows_s)):
            net_j = gross_j - power_w["basal"].iloc[0] * duration_s
            metrics["cost of transport (J/kg/m)"] = gross_j / distance_m / model.mass_kg
            metrics["net cost of transport (J/kg/m)"] = net_j / distance_m / model.mass_kg
            bhargava_w = sum(self._metabolic_powers_w["bhargava"].values())
            bhargava_j = self._sum_within(bhargava_w * np.diff(self.gait.time_s), windows_s)
            metrics["Bhargava cost of transport (J/kg/m)"] = bhargava_j / distance_m / model.mass_kg
        metrics["muscle mass (kg)"] = sum(parameters.muscles[m.name].compute_mass_kg(m) for m in model.muscles)
        tensions_pa = {own.specific_tension_pa for own in parameters.muscles.values() if not own.provided_mass_kg}
        return metrics | ({"specific tension (MPa)": tensions_pa.pop() / 1e6} if len(tensions_pa) == 1 else {})


def _make_table(columns: dict, index: pd.Index, level_names: list[str]) -> pd.DataFrame:
    labels = pd.MultiIndex.from_tuples(list(columns), names=level_names)
    return pd.DataFrame(np.array(list(columns.values())).reshape(len(columns), len(index)).T, index, labels)
