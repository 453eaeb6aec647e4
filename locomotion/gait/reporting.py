"""The gait report: tables in Python, and one page."""

import os
from functools import cached_property
from typing import Any

import pandas as pd

from locomotion.gait.analysis import Analysis, AnalysisOptions
from locomotion.gait.motion import Gait
from locomotion.gait.normal_ranges import compare_with_normal_ranges
from locomotion.gait.report_page import format_report_text, render_report_page
from locomotion.gait.saturation import summarize_activations
from locomotion.gait.segmentation import segment_alike
from locomotion.gait.sources import Source, load_gait
from locomotion.gait.templating import wrap_in_iframe
from locomotion.io.atomic import write_bytes
from locomotion.io.output_paths import validate_output_path
from locomotion.motion.filtering import DEFAULT_LOWPASS_HZ


class Report(Analysis):
    """A gait's analysis, with that of any reference. A notebook displays it as the HTML page."""

    def __init__(
        self,
        gait: Gait,
        reference: Gait | None = None,
        options: AnalysisOptions | None = None,
        window_s: tuple[float | None, float | None] = (None, None),
    ) -> None:
        cropped = gait.crop(*window_s)
        segmentations = segment_alike([cropped, reference] if reference else [cropped])
        super().__init__(cropped, segmentations[0], options, source=gait)
        self.reference = Analysis(reference, segmentations[1], options) if reference else None

    @cached_property
    def normal_ranges(self) -> pd.DataFrame:
        """Each headline metric's `value`, its normal range (`low`, `high`, `source`) and its `flag`."""
        return compare_with_normal_ranges(self)

    @cached_property
    def muscles(self) -> pd.DataFrame:
        """Each muscle's anatomical name, activation statistics and `saturated` flag, by name and side."""
        return summarize_activations(self)

    @cached_property
    def html(self) -> str:
        return render_report_page(self)

    def __repr__(self) -> str:
        return format_report_text(self)

    def _repr_html_(self) -> str:
        return wrap_in_iframe(self.html, 900)


def report(
    gait: Source,
    out: str | os.PathLike[str] | None = None,
    *,
    reference: "Source | None" = None,
    start_s: float | None = None,
    end_s: float | None = None,
    lowpass_hz: float = DEFAULT_LOWPASS_HZ,
    specific_tension_mpa: float | None = None,
    overwrite: bool = False,
    **loading: Any,
) -> Report:
    """Analyze a gait from `start_s` to `end_s`, overlay any reference, and write the HTML page to `out`.

    `lowpass_hz` is the cutoff for measured coordinates, or 0 for no filter. `specific_tension_mpa` sets the muscle
    masses of the metabolic model. Both apply to the reference too.
    Other options are `load_gait`'s, and apply to the first gait; for a reference that needs some, load it first.
    """
    path = None if out is None else validate_output_path(out, [".html"], overwrite)
    options = AnalysisOptions(lowpass_hz, specific_tension_mpa)
    gait = load_gait(gait, **loading)
    result = Report(gait, None if reference is None else load_gait(reference), options, (start_s, end_s))
    if path:
        write_bytes(path, result.html.encode(), overwrite=overwrite)
    return result
