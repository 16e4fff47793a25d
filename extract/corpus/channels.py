"""Which channel each speaker is heard on."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import replace

import numpy as np

from turnprobe.extract.corpus.model import Recording, Segment
from turnprobe.extract.errors import RecordingError
from turnprobe.extract.frames import Floats

_SAMPLED_SEGMENTS = 8
_SAMPLED_SECONDS = 2.0
_OWN_CHANNEL_RATIO = 4.0  # 6 dB
_WRONG_CHANNEL_RATIO = 10.0
_SAME_SIGNAL_CORRELATION = 0.99


def assign_channels(recording: Recording) -> Recording:
    """Give every segment a channel. In mixed audio, stereo or not, all get the same one."""
    if recording.audio.channels == 1:
        return _on_channels(recording, defaultdict(int))
    for segment in recording.segments:
        if (segment.channel or 0) >= recording.audio.channels:
            raise RecordingError(
                f"{segment.source}: this channel is not among the {recording.audio.channels} of "
                f"{recording.audio.path}. Check that the two files belong together."
            )

    by_speaker = defaultdict(list)
    for segment in recording.segments:
        by_speaker[segment.speaker].append(segment)
    products = {speaker: _channel_products(recording, spoken) for speaker, spoken in by_speaker.items()}
    power = {speaker: np.diag(product) for speaker, product in products.items()}
    overall = sum(products.values(), np.zeros((recording.audio.channels,) * 2))
    mixed = defaultdict[str, int](lambda: int(np.diag(overall).argmax()))

    named = {speaker: {segment.channel for segment in spoken} for speaker, spoken in by_speaker.items()}
    everyone = set().union(*named.values())
    # One channel for several speakers is a diariser's placeholder, not information.
    if None not in everyone and (len(everyone) > 1 or len(named) == 1):
        if len(everyone) > 1 and _all_carry_one_signal(overall):
            return _on_channels(recording, mixed)
        if all(
            p.max() > _WRONG_CHANNEL_RATIO * p[np.array(list(named[speaker]))].max() for speaker, p in power.items()
        ):
            if len(named) == 1 and not recording.is_clip:
                return _on_channels(recording, mixed)
            raise RecordingError(
                f"{recording.segments[0].source}: in {recording.audio.path}, every speaker is much louder on another "
                "channel than on the one named. Correct the channels, or remove them to have the loudest taken."
            )
        return recording

    if all(np.sort(p)[-1] > _OWN_CHANNEL_RATIO * np.sort(p)[-2] for p in power.values()):
        return _on_channels(recording, {speaker: int(p.argmax()) for speaker, p in power.items()})
    return _on_channels(recording, mixed)


def has_channel_per_speaker(recording: Recording) -> bool:
    placings = {(segment.channel, segment.speaker) for segment in recording.segments}
    return len(placings) == len({channel for channel, _ in placings})


def _on_channels(recording: Recording, channel_of: dict[str, int]) -> Recording:
    segments = (  # `replace` would take a tenth of the time of `cuts`.
        Segment(s.speaker, s.start, s.end, channel_of[s.speaker], s.text, s.source, s.description, s.words)
        for s in recording.segments
    )
    return replace(recording, segments=tuple(segments))


def _channel_products(recording: Recording, spoken: list[Segment]) -> Floats:
    """Return the mean product of each pair of channels while one speaker talks, alone where possible."""
    others = [segment for segment in recording.segments if segment.speaker != spoken[0].speaker]
    starts = [segment.start for segment in others]
    reach = np.maximum.accumulate([0.0, *(segment.end for segment in others)])
    alone = [segment for segment in spoken if reach[bisect_left(starts, segment.end)] <= segment.start]
    longest = sorted(alone or spoken, key=lambda segment: segment.start - segment.end)[:_SAMPLED_SEGMENTS]
    limit = np.inf if recording.is_clip else _SAMPLED_SECONDS
    samples = np.concatenate([recording.audio.read(s.start, min(s.end, s.start + limit)) for s in longest])
    centred = samples - samples.sum(axis=0, dtype=np.float64) / max(len(samples), 1)
    return centred.T @ centred / max(len(samples), 1)


def _all_carry_one_signal(products: Floats) -> bool:
    amplitude = np.sqrt(np.diag(products))
    return bool((np.abs(products) > _SAME_SIGNAL_CORRELATION * np.outer(amplitude, amplitude)).all())
