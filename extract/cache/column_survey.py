"""Finding the imported columns whose information a probe would never see.

The cache holds float32, which flattens small changes of a large value. And a probe divides each column by its standard
deviation, so a fill value such as −9999 shrinks all the real values to nearly one point.
"""

import numpy as np

from turnprobe.extract.frames import Bools, Floats, rng_for

_MOST_ROUNDING = 0.01  # as a share of a column's standard deviation
_FLOAT64_NOISE = 8 * np.finfo(np.float64).eps  # relative to a value; a column that varies by less is constant

_SAMPLED_VALUES, _FEWEST_SAMPLED_FRAMES = 1 << 21, 512
_CLUSTER_GAP = 0.05  # an empty share of a column's range, which parts two clusters of values
# How far from the main cluster, in units of its range, a fill value lies, and any other value that is refused.
_FILL_RATIO, _OUTLIER_RATIO = 10, 1000
_TAIL_RATIO = 1e6  # with no gap to go by: of the whole range to that of the middle half of the distinct values
_HUGE = 1e5  # a distance beyond float16, and so beyond the outliers of an encoder's states
_FEWEST_MEASUREMENTS = 30  # fewer do not show a column's range, as with pitch in a corpus that is hardly voiced
_RESIDUE = 1e-6  # a range that only arithmetic left
# An encoder's attention sinks are a few dimensions of many, and may repeat one value as a fill does.
_ENCODER_DIMS, _SINK_SHARE = 128, 0.05
_USUAL_FILLS = (255, 999, 9999, 32_767, 32_768, 65_535, 99_999)  # of either sign


class ColumnSurvey:
    """Sees a layer cut by cut. It keeps a few numbers for each column, and a sample of frames of bounded size."""

    def __init__(self, frames: int, dims: int) -> None:
        self._sampled_share = max(_SAMPLED_VALUES / dims, _FEWEST_SAMPLED_FRAMES) / frames
        self._rng, self._sample = rng_for("column survey"), [np.zeros((0, dims))]
        self._least, self._most = np.full(dims, np.inf), np.full(dims, -np.inf)
        self._values, self._errors = _Spread(dims), _Spread(dims)
        self._noise = 0.0

    def add(self, values: np.ndarray, rounded: Floats) -> None:
        """Take one cut's finite (frames, dims), as the file has them and in float32."""
        self._sample.append(values[self._rng.random(len(values)) < self._sampled_share])
        self._least = np.minimum(self._least, rounded.min(axis=0))
        self._most = np.maximum(self._most, rounded.max(axis=0))
        if not np.can_cast(values.dtype, np.float32):
            is_float = values.dtype.kind == "f"
            exact = values if is_float else values.astype(np.longdouble)  # float64 cannot hold every int64
            self._values.add(exact)
            self._errors.add(exact - rounded)
            self._noise = _FLOAT64_NOISE if is_float else self._noise

    def faults(self) -> dict[int, str]:
        """Return each faulty column's fault and remedy, worded to follow its name."""
        return dict(sorted((self._swamped() | self._rounded_away()).items()))

    def _rounded_away(self) -> dict[int, str]:
        # Probabilities saturate at 0 and 1, where float32 drops digits that mean nothing.
        if self._are_probabilities().all() and self._most.max() - self._least.min() > 0.5:
            return {}
        peaks, faults = np.maximum(np.abs(self._least), np.abs(self._most)), {}
        for where, spreads, errors in (
            ("over all cuts", self._values.overall(), self._errors.overall()),
            ("within a cut", self._values.within_cuts(), self._errors.within_cuts()),
        ):
            for column in np.flatnonzero((errors > _MOST_ROUNDING * spreads) & (spreads > self._noise * peaks)):
                faults[int(column)] = (
                    f"varies by {spreads[column]:.3g} {where}, and the cache's float32 would blur that by "
                    f"{errors[column]:.3g}: its values reach {peaks[column]:.3g}. "
                    "Subtract its offset (for a time, the cut's start), or rescale tiny values."
                )
        return faults

    def _swamped(self) -> dict[int, str]:
        sample = np.concatenate(self._sample, dtype=np.float64)
        # The extremes join the sample, which could miss a rare value. It may hold them already, to more digits.
        extremes = np.stack([self._least, self._most])
        ranges = self._most - self._least
        widest_gaps = np.diff(np.sort(np.concatenate([sample, extremes]), axis=0), axis=0).max(axis=0)
        suspect = ((widest_gaps > ranges / 4) | (ranges > _HUGE)) & (ranges > 0) & ~self._are_probabilities()
        sure, repeated = {}, {}
        for column in map(int, np.flatnonzero(suspect)):
            sampled = sample[:, column]
            missed = extremes[:, column][~np.isin(extremes[:, column], sampled.astype(np.float32))]
            distinct, counts = np.unique(np.concatenate([sampled, missed]), return_counts=True)
            main = _main_cluster(distinct)
            if far := _far_value(distinct, main):
                sure[column] = _swamped_by(*far)
            elif far := _repeated_far_value(distinct, counts, main):
                repeated[column] = _swamped_by(*far)
        if len(ranges) >= _ENCODER_DIMS and len(repeated) <= _SINK_SHARE * len(ranges):
            return sure
        return sure | repeated

    def _are_probabilities(self) -> Bools:
        return (self._least >= 0) & (self._most <= 1)


class _Spread:
    """Each column's standard deviation, summed up cut by cut about an origin, so that no offset costs digits."""

    def __init__(self, dims: int) -> None:
        self._origin: Floats | None = None
        self._frames = 0
        self._mean, self._within, self._between = np.zeros((3, dims))

    def add(self, cut: Floats) -> None:
        if self._origin is None:
            self._origin = cut[0].copy()
        changes = (cut - cut[0]).astype(np.float64, copy=False)
        step = (cut[0] - self._origin).astype(np.float64) + changes.mean(axis=0) - self._mean
        share = len(cut) / (self._frames + len(cut))
        self._within += len(cut) * changes.var(axis=0)
        self._between += self._frames * share * step**2
        self._mean += share * step
        self._frames += len(cut)

    def within_cuts(self) -> Floats:
        return np.sqrt(self._within / max(self._frames, 1))

    def overall(self) -> Floats:
        return np.sqrt((self._within + self._between) / max(self._frames, 1))


def _main_cluster(distinct: Floats) -> Floats:
    """Split sorted values at their wide gaps. A fill value counts once, so it is never the most, however common."""
    wide = np.diff(distinct) > _CLUSTER_GAP * np.ptp(distinct)
    return max(np.split(distinct, np.flatnonzero(wide) + 1), key=len)


def _distances(distinct: Floats, main: Floats) -> Floats:
    return np.maximum(main[0] - distinct, distinct - main[-1])


def _far_value(distinct: Floats, main: Floats) -> tuple[float, Floats] | None:
    """Return a value that no measurement or encoder would put so far off, and the values that it swamps."""
    if len(main) > 1:
        distances = _distances(distinct, main)
        is_fill = np.isin(np.abs(distinct), _USUAL_FILLS) & (distances > _FILL_RATIO * np.ptp(main))
        is_majority = 2 * len(main) > len(distinct)  # unlike one cut's stretch of a running clock
        is_outlier = is_majority & (distances > np.maximum(_HUGE, _OUTLIER_RATIO * np.ptp(main)))
        if (far := is_fill | is_outlier).any():
            return distinct[far][distances[far].argmax()], main
    middle = distinct[len(distinct) // 4 : len(distinct) - len(distinct) // 4]
    if np.ptp(distinct) > np.maximum(_HUGE, _TAIL_RATIO * np.ptp(middle)) and len(middle) > 1:
        return distinct[_distances(distinct, middle).argmax()], middle
    return None


def _repeated_far_value(distinct: Floats, counts: np.ndarray, main: Floats) -> tuple[float, Floats] | None:
    """Return any other value that acts as a fill. Zero does not count, as in f0, nor does a large count."""
    are_counts = distinct[0] >= 0 and (distinct % 1 == 0).all()
    has_known_range = len(main) >= _FEWEST_MEASUREMENTS or (main % 1 == 0).all()
    if are_counts or not has_known_range or np.ptp(main) < _RESIDUE:
        return None
    # A measurement repeats too where it is held through a pause, but it is not a round number such as -99.9.
    is_round = distinct.round(1).astype(np.float32) == distinct.astype(np.float32)
    ratios = np.where(is_round, _FILL_RATIO, _OUTLIER_RATIO)
    is_fill = (counts > 1) & (distinct != 0) & (_distances(distinct, main) > ratios * np.ptp(main))
    return (distinct[is_fill][counts[is_fill].argmax()], main) if is_fill.any() else None


def _swamped_by(far: float, rest: Floats) -> str:
    return (
        f"holds {far:g}, far from its usual values of {rest[0]:.4g} to {rest[-1]:.4g}, which a probe could then not "
        "tell apart. If it marks missing frames, put a usual value there and add a 0/1 flag column. "
        "Otherwise clip the column, or take its logarithm."
    )
