"""Where each service keeps the words of its JSON. Each shape gives them as plain items, which one reader then reads."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

Item = dict[str, Any]


def items_in(documents: list[Any]) -> list[Any]:
    objects = [item for document in documents for item in (document if isinstance(document, list) else [document])]
    items: list[Any] = []
    for found in objects:
        is_plain = not isinstance(found, dict) or _FIRST_KEYS.isdisjoint(found)
        shape = (
            None
            if is_plain
            else next((shape for marks, shape in _SHAPES if any(_at(found, *mark.split()) for mark in marks)), None)
        )
        items += shape(found) if shape else [found]
    return items


def _at(node: Any, *keys: str) -> Any:
    """Follow keys down. In a list, the first member that has the rest of them is taken."""
    if isinstance(node, list) and keys:
        return next(filter(None, (_at(member, *keys) for member in node)), None)
    return node if not keys else _at(node.get(keys[0]), *keys[1:]) if isinstance(node, dict) else None


def _deepgram(document: Item) -> Iterator[Item]:
    results = document["results"]
    channels = results.get("channels") or []
    by_channel = [{"channel": n, "words": channel["alternatives"][0]["words"]} for n, channel in enumerate(channels)]
    has_sides = (
        len(channels) > 1 or len({utterance.get("channel") for utterance in results.get("utterances") or ()}) > 1
    )
    for group in results.get("utterances") or by_channel:
        words = [word | {"word": word.get("punctuated_word", word["word"])} for word in group["words"]]
        yield group | {"words": words, "channel": group.get("channel") if has_sides else None}


def _aws(document: Item) -> Iterator[Item]:
    results = document["results"]
    # Older output names the speakers only here, by each word's start.
    segments = _at(results, "speaker_labels", "segments") or ()
    speakers = {item["start_time"]: item["speaker_label"] for segment in segments for item in segment["items"]}
    for group in _at(results, "channel_labels", "channels") or [results]:
        for item in (item for item in group["items"] if item.get("type") != "punctuation"):
            channel = item.get("channel_label", group.get("channel_label", "")).removeprefix("ch_")
            speaker = item.get("speaker_label", speakers.get(item.get("start_time")))
            yield item | {
                "word": item["alternatives"][0]["content"],
                "speaker_label": speaker,
                "channel": channel or None,
            }


def _aws_call_analytics(document: Item) -> Iterator[Item]:
    for turn in document["Transcript"]:
        yield turn | {"speaker": turn["ParticipantRole"]}


def _google(document: Item) -> Iterator[Item]:
    results = (document.get("response") or document)["results"]
    words = {}
    for result in results:
        for word in _at(result, "alternatives", "words") or ():
            plain = {key.replace("_", "").lower(): value for key, value in (result | word).items()}
            start, end = (_duration(plain.get(f"{edge}time", plain.get(f"{edge}offset"))) for edge in ("start", "end"))
            speaker, channel = plain.get("speakerlabel") or plain.get("speakertag"), plain.get("channeltag")
            item = {"word": word["word"], "start": start, "end": end, "speaker": speaker or None}
            # With speakers, the last result says every word again.
            words[start, end, word["word"].lower().strip(".,?!")] = item | {"channel": channel - 1 if channel else None}
    has_speakers = any(word["speaker"] for word in words.values())
    has_sides = len({word["channel"] for word in words.values()}) > 1
    for word in words.values():
        if word["speaker"] or not has_speakers:
            yield word if has_sides else word | {"channel": None}


def _duration(written: Any) -> Any:
    """Protocol buffers write "1.5s" or seconds and nanos, and leave a zero out."""
    if isinstance(written, dict):
        return int(written.get("seconds", 0)) + written.get("nanos", 0) / 1e9
    return str(written or 0).removesuffix("s")


def _label_studio(task: Item) -> Iterator[Item]:
    data = task.get("data", task)
    audio = next(value for key, value in data.items() if key.lower() in ("audio", "url", "audio_url"))
    about = {"audio": unquote(audio).removeprefix("/data/local-files/?d=").partition("?")[0]}
    if "data" not in task:  # JSON-MIN
        regions = next(value for value in task.values() if _at(value, "labels"))
        yield from (about | region | {"speaker": region["labels"][0], "channel": None} for region in regions)
        return
    # Of several annotators' work, the last is taken.
    finished = [annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")]
    regions = {}
    for number, result in enumerate(finished[-1]["result"] if finished else ()):
        if "start" in (value := result.get("value", {})):
            region = regions.setdefault(
                result.get("id", number), about | {"start": value["start"], "end": value["end"]}
            )
            region |= {"speaker": value["labels"][0]} if value.get("labels") else {}
            region |= {"text": " ".join(value["text"])} if value.get("text") else {}
    yield from sorted(regions.values(), key=lambda region: region["start"])


# The keys by which each is known. AssemblyAI, WhisperX, ElevenLabs and SegLST are plain items already.
_SHAPES: list[tuple[tuple[str, ...], Callable[[Item], Iterator[Item]]]] = [
    (("results channels alternatives", "results utterances words"), _deepgram),
    (("results items alternatives",), _aws),
    (("Transcript ParticipantRole",), _aws_call_analytics),
    (("results alternatives words", "response results alternatives words"), _google),
    (("annotations result value", "label labels", "labels labels"), _label_studio),
]
_FIRST_KEYS = {mark.split()[0] for marks, _ in _SHAPES for mark in marks}
