"""Low-pass filter measured samples, as OpenSim's tools do."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

DEFAULT_LOWPASS_HZ = 6.0
_FILTER_ORDER, _SPLINE_DEGREE = 3, 5
_PADDING_PERIODS = 4  # of the cutoff frequency, after which the filter's transient is below 1e-5


def fit_lowpass_spline(time_s: np.ndarray, values: np.ndarray, cutoff_hz: float) -> "BSpline":
    """Filter `values` of shape (samples, ...), and return a quintic spline through the result.

    The filter is a third-order Butterworth, run in both directions over a signal that is reflected through its end
    points. A `cutoff_hz` of zero, or one at or above the Nyquist frequency, filters nothing.
    """
    from scipy.interpolate import make_interp_spline
    from scipy.signal import butter, sosfiltfilt

    interval_count = len(time_s) - 1
    interval_s = (time_s[-1] - time_s[0]) / interval_count
    if interval_count < _SPLINE_DEGREE:
        return make_interp_spline(time_s, values, min(2, interval_count))
    if not 0 < 2 * cutoff_hz * interval_s < 1:
        natural_end = [(order, np.zeros(values.shape[1:])) for order in (3, 4)]
        return make_interp_spline(time_s, values, _SPLINE_DEGREE, bc_type=(natural_end, natural_end))

    pad_count = min(interval_count, int(np.ceil(_PADDING_PERIODS / (cutoff_hz * interval_s))))
    grid_s = time_s[0] + interval_s * np.arange(-pad_count, interval_count + pad_count + 1)
    uniform = make_interp_spline(time_s, values, 3)(grid_s[pad_count:-pad_count])
    padding = [(pad_count, pad_count)] + [(0, 0)] * (values.ndim - 1)
    padded = np.pad(uniform, padding, mode="reflect", reflect_type="odd")
    sections = butter(_FILTER_ORDER, cutoff_hz, fs=1 / interval_s, output="sos")
    return make_interp_spline(grid_s, sosfiltfilt(sections, padded, axis=0, padlen=0), _SPLINE_DEGREE)
