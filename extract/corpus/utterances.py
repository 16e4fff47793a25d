"""The cuts of `--task utterances` and `asr`: one for each segment, taken whole."""

from collections.abc import Iterator

from turnprobe.extract.corpus.model import Corpus, Cut, Findings, Recording, Segment
from turnprobe.extract.corpus.naming import safe_name, timed_label, whole_ms
from turnprobe.extract.frames import frame_at


def utterances(
    corpus: Corpus, recordings: list[Recording], longest: float, needs_text: bool, findings: Findings
) -> Iterator[tuple[Recording, Segment, Cut]]:
    """Yield each utterance with its speaker as annotated, and its split if the corpus has one."""
    transcribed = any(segment.text for recording in recordings for segment in recording.segments)
    if needs_text and not transcribed:
        findings.decisions.append("Warning: this corpus has no transcripts, so it can only train a prosody encoder.")
    names: set[str] = set()
    for recording in recordings:
        listed = {(cut.speaker, cut.start): cut.cut for cut in recording.given}
        for segment in recording.segments:
            start, end = round(segment.start, 3), whole_ms(segment.end)
            label = recording.name if recording.is_clip else timed_label(recording.name, segment.speaker, end)
            name = safe_name(listed.get((segment.speaker, segment.start)) or label)
            if needs_text and transcribed and not segment.text:
                findings.left_out["had no transcript"] += 1
            elif frame_at(end - start) < 1:
                findings.left_out["lasted less than a frame"] += 1
            elif end - start > longest:
                findings.left_out[f"lasted over {longest:g} s (--longest)"] += 1
            elif name in names:
                findings.left_out["ended with another by the same speaker"] += 1
            else:
                names.add(name)
                place = (name, recording.name, segment.channel or 0, segment.speaker, start, end, end, segment.text)
                split = corpus.splits.get(segment.source, "")
                cut = Cut(*place, label=segment.speaker, split=split, description=segment.description)
                yield recording, segment, cut
