"""Convert times, in days from the epoch, between UTC and the local time of a named zone."""

import datetime as dt
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from unmiss.arrays import Array

_SECONDS_PER_DAY = 86_400
_QUARTER_HOURS_PER_DAY = 96  # Clocks change at multiples of a quarter of an hour.
_TOLERANCE = 1e-9  # days


def convert_to_local(times: Array, zone_name: str | None) -> Array:
    """Return the finite UTC `times` as local times. They are unchanged if `zone_name` is None or not a known zone."""
    return times + _compute_offsets(times, zone_name)


def convert_to_utc(local_times: Array, zone_name: str | None) -> Array:
    """Invert `convert_to_local`."""
    return local_times - _compute_offsets(local_times - _compute_offsets(local_times, zone_name), zone_name)


def _compute_offsets(times: Array, zone_name: str | None) -> Array:
    try:
        zone = ZoneInfo(zone_name or "")
    except ZoneInfoNotFoundError, ValueError, OSError:
        return np.zeros(len(times))

    def look_up_offsets(days: Array) -> Array:
        distinct_days, codes = np.unique(days, return_inverse=True)
        instants = (dt.datetime.fromtimestamp(round(day * _SECONDS_PER_DAY), zone) for day in distinct_days.tolist())
        offsets = [(instant.utcoffset() or dt.timedelta()).total_seconds() for instant in instants]
        return np.array(offsets)[codes] / _SECONDS_PER_DAY

    days = np.floor(times)
    offsets = look_up_offsets(days)
    is_change_day = offsets != look_up_offsets(days + 1)
    quarter_hours = np.floor((times[is_change_day] + _TOLERANCE) * _QUARTER_HOURS_PER_DAY)
    offsets[is_change_day] = look_up_offsets(quarter_hours / _QUARTER_HOURS_PER_DAY)
    return offsets
