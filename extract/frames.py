"""Time, frames and seeds: what every stage must agree on."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Labels = NDArray[Any]  # classes numbered from 0, with DROPPED for none; or floats, with NaN for none


class Rows(Protocol):
    """(frames, dims) that can be indexed by frame numbers: an array, or a layer that stays on disk."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: Ints, /) -> Floats: ...


SAMPLE_RATE = 16_000
FRAME_RATE = 25
SAMPLES_PER_FRAME = SAMPLE_RATE // FRAME_RATE
FRAME_MS = 1000 // FRAME_RATE
# In the streaming reading, a frame may use the audio up to this many frames past its end.
GRACE_FRAMES = 1
DROPPED = -1


def sample_at(seconds: float, rate: int = SAMPLE_RATE) -> int:
    return round(seconds * rate)


def frame_at(seconds: float) -> int:
    """Return the frame that holds this instant, which is also the number of whole frames before it."""
    return sample_at(seconds) // SAMPLES_PER_FRAME


def frames_in(seconds: float, rate: float) -> int:
    """Return how many frames a cut has in a layer that is cached at its own rate."""
    return max(int(sample_at(seconds) * rate / SAMPLE_RATE + 1e-9), 1)


def frame_known_at(seconds: float) -> int:
    """Return the latest frame that a live system has, this long into a cut."""
    return frame_at(seconds) - 1 - GRACE_FRAMES


def seconds_needed(frame: int) -> float:
    """Return how much of a cut a live system has heard when it has this frame."""
    return (frame + 1 + GRACE_FRAMES) / FRAME_RATE


def frames_fit(count: int, seconds: float, frame_rate: float) -> bool:
    """Front ends lose a few frames at the edges. More than that means another frame rate, or other audio."""
    return count > 0 and abs(count - seconds * frame_rate) <= 0.1 * frame_rate + 2


def is_layer_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.+-]{0,99}", name)) and name != "zarr.json"


def positions_in_cuts(cut_lengths: Ints) -> Ints:
    """Number the frames of cuts laid end to end, from 0 in each cut."""
    return np.arange(cut_lengths.sum()) - np.repeat(np.cumsum(cut_lengths) - cut_lengths, cut_lengths)


def classes_of(labels: Labels) -> Ints:
    """Return each row's class, or DROPPED. Numbers all count as class 0."""
    return np.where(np.isnan(labels), DROPPED, 0) if labels.dtype.kind == "f" else labels


def rng_for(*identity: object) -> np.random.Generator:
    """Return randomness that follows a task's identity, whatever process or order it runs in."""
    return np.random.default_rng(int.from_bytes(hashlib.sha256("\0".join(map(str, identity)).encode()).digest()))


@dataclass(frozen=True)
class Timing:
    """When a stream's own frames are centred."""

    frame_rate: float
    offset_ms: float

    def centres(self, count: int) -> Floats:
        """Return the first `count` centres, in seconds."""
        return self.offset_ms / 1000 + np.arange(count) / self.frame_rate

    def ends_ms(self, count: int) -> Floats:
        return 1000 * self.centres(count) + 500 / self.frame_rate

    def count_for(self, grid_frames: int) -> int:
        """Return a number of frames that is sure to cover this much of the grid."""
        return int((grid_frames / FRAME_RATE + abs(self.offset_ms) / 1000) * self.frame_rate) + 2

    def delays(self, available_ms: Floats, grid_frames: int) -> list[int]:
        """Return how many grid frames back each must reach, for one that a live system would have by then."""
        ready = available_ms[self.members(len(available_ms), grid_frames)[0]].max(axis=1)
        frames = np.arange(grid_frames)
        latest = np.searchsorted(ready, (frames + 1 + GRACE_FRAMES) * FRAME_MS + 1e-6) - 1
        return np.maximum(frames - latest, 0).tolist()

    def own_grid(self, count: int, seconds: float) -> Ints:
        """Say which of `count` frames is centred in each frame of a cut, at their own rate. The edges repeat."""
        late = int(np.floor(self.offset_ms * self.frame_rate / 1000 + 1e-6))
        return (np.arange(frames_in(seconds, self.frame_rate)) - late).clip(0, count - 1)

    def members(self, count: int, grid_frames: int) -> tuple[Ints, Floats]:
        """Say which of `count` frames fall in each grid frame: indices and mean weights, both (grid_frames, most).

        A grid frame with no centre in it takes the nearest frame. Short rows repeat their last index at weight 0.
        """
        holder = np.round(self.centres(count) * SAMPLE_RATE) // SAMPLES_PER_FRAME
        edges = np.searchsorted(holder, np.arange(grid_frames + 1))
        middles = (np.arange(grid_frames) + 0.5) / FRAME_RATE
        nearest = np.floor((middles - self.offset_ms / 1000) * self.frame_rate + 0.5).astype(int).clip(0, count - 1)
        sizes = np.diff(edges)
        first = np.where(sizes > 0, edges[:-1], nearest)[:, None]
        sizes = np.maximum(sizes, 1)[:, None]
        slots = np.arange(sizes.max(initial=1))
        return first + np.minimum(slots, sizes - 1), ((slots < sizes) / sizes).astype(np.float32)


def pool_mean(frames: Floats, timing: Timing, grid_frames: int) -> Floats:
    """Put `frames` (count, dims) on the 25 Hz grid by their centre times."""
    indices, weights = timing.members(len(frames), grid_frames)
    return np.einsum("gmd,gm->gd", frames[indices], weights)


def pool_max(frames: Floats, timing: Timing, grid_frames: int) -> Floats:
    return frames[timing.members(len(frames), grid_frames)[0]].max(axis=1)


def placed(frames: Floats, timing: Timing, seconds: float, own_rate: bool) -> Floats:
    """Return a cut's frames as the cache holds them: at their own rate, or pooled to 25 Hz."""
    return frames[timing.own_grid(len(frames), seconds)] if own_rate else pool_mean(frames, timing, frame_at(seconds))
