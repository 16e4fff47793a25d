"""Writers of one stereo call's annotation in every format. A row is (speaker, channel, start, end), before 15 s."""

import gzip
import json

import parselmouth
import pympi
import soundfile
from parselmouth.praat import call as praat

from tests.support.corpora import RATE

NAME = "sw02001"
LAUGH = ("B", 1, 15.0, 17.0)


def halves(rows):
    """Return two words for each row."""
    middles = (round((a + b) / 2, 3) for _, _, a, b in rows)
    return [word for (n, c, a, b), m in zip(rows, middles, strict=True) for word in ((n, c, a, m), (n, c, m, b))]


def lines(path, template, rows, header=""):
    fields = [
        {"n": n, "c": c, "c1": c + 1, "a": a, "b": b, "d": round(b - a, 3), "i": i, "ta": clock(a), "tb": clock(b)}
        for i, (n, c, a, b) in enumerate(rows)
    ]
    path.write_text(header + "".join(template.format(**values) + "\n" for values in fields), encoding="utf-8")


def clock(seconds):
    return f"00:00:{seconds:06.3f}"


def ms(seconds):
    return round(1000 * seconds)


def textgrid(path, tiers, command="Save as text file"):
    """Let Praat itself write the file."""
    grid = parselmouth.TextGrid(0, 20, [f"t{n}" for n in range(len(tiers))], [])
    for number, (name, entries) in enumerate(tiers.items(), start=1):
        praat(grid, "Set tier name", number, name)
        for edge in sorted({edge for start, end, _ in entries for edge in (start, end)} - {0, 20}):
            praat(grid, "Insert boundary", number, edge)
        for start, end, text in entries:
            interval = praat(grid, "Get interval at time", number, (start + end) / 2)
            praat(grid, "Set interval text", number, interval, text)
    praat(grid, command, str(path))


def said(speaker, rows, text="hello"):
    return [(a, b, text) for n, _, a, b in rows if n == speaker]


def split_audio(folder, name=NAME + "_{}.wav"):
    for channel, side in zip(soundfile.read(folder / f"{NAME}.wav")[0].T, "AB", strict=True):
        (path := folder / name.format(side)).parent.mkdir(exist_ok=True)
        soundfile.write(path, channel, RATE)
    (folder / f"{NAME}.wav").unlink()


def elan(folder, rows):
    """The video has the audio's name, and begins at another time."""
    document = pympi.Eaf()
    document.add_linked_file(f"file:///elsewhere/{NAME}.wav", mimetype="audio/x-wav", time_origin=500)
    document.add_linked_file(f"file:///elsewhere/{NAME}.mp4", mimetype="video/mp4", time_origin=7000)
    for speaker in "AB":
        document.add_tier(f"speech@{speaker}", part=speaker)
        document.add_tier(f"gaze@{speaker}", part=speaker)
        document.add_annotation(f"gaze@{speaker}", 0, 19_000, "away")
        for start, end, text in [*said(speaker, rows), *said(speaker, [LAUGH], "[laughter]")]:
            document.add_annotation(f"speech@{speaker}", ms(start) - 500, ms(end) - 500, text)
    document.to_file(folder / "session.eaf")


def chat(folder, rows):
    header = f"@UTF8\n@Begin\n@Participants:\tA Adult, B Adult\n@Media:\t{NAME}, audio\n"
    bullets = [f"\x15{ms(a)}_{ms(b)}\x15" for _, _, a, b in halves(rows)]
    body = "".join(
        f"*{row[0]}:\thello {bullets[2 * i]}\n\t<there> [>] . {bullets[2 * i + 1]}\n" for i, row in enumerate(rows)
    )
    (folder / "talk.cha").write_text(f"{header}{body}*B:\t&=laughs . \x1515000_17000\x15\n*B:\t0 .\n@End\n")


def lhotse(folder, rows, as_cuts=False):
    commands = [f"sph2pipe -f wav -p -c {c + 1} {NAME}.wav" for c in (0, 1)]
    recording = {"id": NAME, "sources": [{"type": "command", "channels": [c], "source": commands[c]} for c in (0, 1)]}
    cut_start = 0.5 if as_cuts else 0
    supervisions = [
        {"id": str(a), "recording_id": NAME, "start": a - cut_start, "duration": b - a, "channel": c, "speaker": n}
        for n, c, a, b in rows
    ]
    cut = {"id": "cut", "start": 0.5, "duration": 19, "supervisions": supervisions, "recording": recording}
    manifests = {"cuts": [cut]} if as_cuts else {"recordings": [recording], "supervisions": supervisions}
    for name, items in manifests.items():
        (folder / f"swbd_{name}_train.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, items)).encode()))


def kaldi(folder, rows, by_command):
    pipes = "".join(f"{NAME}-{s} /opt/sox {NAME}.wav -t wav -r 8000 - remix {c} |\n" for c, s in ((1, "A"), (2, "B")))
    (folder / "wav.scp").write_text(pipes if by_command else f"{NAME} {NAME}.wav\n")
    lines(folder / "segments", f"u{{i}} {NAME}" + ("-{n} {a} {b}" if by_command else " {a} {b} {c}"), rows)
    lines(folder / "utt2spk", "u{i} {n}", rows)


def switchboard(folder, rows):
    for side in "AB":
        own, silence = [row for row in rows if row[0] == side], f"sw2001{side}-ms98-a-0099 0 0.9 [silence]\n"
        template = "sw2001{n}-ms98-a-000{i} {a} {b} [laughter-hi] [noise]"
        lines(folder / f"sw2001{side}-ms98-a-trans.text", template, own, silence)


def grid_per_speaker(folder, rows):
    for side in "AB":
        textgrid(folder / f"{NAME}_{side}.TextGrid", {"words": said(side, halves(rows))})


def as_json(document_of, name=f"{NAME}.json"):
    return lambda folder, rows: (folder / name).write_text(json.dumps(document_of(rows), indent=1))


def whisperx(rows):
    """It cannot align a number."""
    firsts = halves(rows)[::2]
    return {
        "segments": [
            {"start": a, "end": b, "speaker": n, "words": [{"word": "so", "start": a, "end": first[3]}, {"word": "7"}]}
            for (n, _, a, b), first in zip(rows, firsts, strict=True)
        ]
    }


def deepgram(rows):
    words = [
        [{"word": "so", "start": a, "end": b, "speaker": 0} for _, c, a, b in halves(rows) if c == side]
        for side in (0, 1)
    ]
    return {"metadata": {}, "results": {"channels": [{"alternatives": [{"words": some}]} for some in words]}}


def assemblyai(rows):
    def item(n, c, a, b):
        return {"text": "so", "start": ms(a), "end": ms(b), "speaker": str(c + 1), "channel": str(c + 1)}

    return {"utterances": [item(*row) | {"words": [item(*word) for word in halves([row])]} for row in rows]}


def aws(rows):
    """As it was written before items named their speaker."""
    times = [(f"spk_{c}", {"start_time": str(a), "end_time": str(b)}) for _, c, a, b in rows]
    stop = {"type": "punctuation", "alternatives": [{"content": "."}]}
    items = [
        item for _, t in times for item in (t | {"type": "pronunciation", "alternatives": [{"content": "so"}]}, stop)
    ]
    segments = [t | {"speaker_label": name, "items": [t | {"speaker_label": name}]} for name, t in times]
    return {"results": {"items": items, "speaker_labels": {"segments": segments}}}


def google(rows):
    """Its last result repeats every word, and adds the speakers."""
    words = [{"word": "so", "startTime": f"{a:.3f}s", "endTime": f"{b:.3f}s"} for _, _, a, b in rows]
    tagged = [word | {"speakerTag": row[1] + 1} for word, row in zip(words, rows, strict=True)]
    return {"results": [{"alternatives": [{"words": some}]} for some in (words, tagged)]}


def elevenlabs(rows):
    words = [{"text": "so", "type": "word", "start": a, "end": b, "speaker_id": n} for n, _, a, b in halves(rows)]
    return {"words": [*words, {"text": "laughs", "type": "audio_event", "start": 15, "end": 17, "speaker_id": "B"}]}


def label_studio(rows):
    regions = [*rows, ("Noise", *LAUGH[1:])]
    result = [{"id": str(a), "value": {"start": a, "end": b, "labels": [n]}} for n, _, a, b in regions]
    return [{"data": {"audio": f"/data/upload/1/8a3f2c1d-{NAME}.wav"}, "annotations": [{"result": result}]}]


def seglst(rows):
    return [{"session_id": NAME, "speaker": n, "start_time": a, "end_time": b, "words": "so so"} for n, _, a, b in rows]


def as_lines(name, template, header="", words=False):
    return lambda folder, rows: lines(folder / name, template, halves(rows) if words else rows, header)


def as_grid(tiers_of, *command):
    return lambda folder, rows: textgrid(folder / f"{NAME}.TextGrid", tiers_of(rows), *command)


rttm = as_lines("all.rttm", f"SPEAKER {NAME} 1 {{a}} {{d}} <NA> <NA> {{n}} <NA> <NA>")
NEMO_LINE = f'{{{{"audio_filepath": "{NAME}.wav", "speaker": "{{n}}", "offset": {{a}}, "duration": {{d}}}}}}'

FORMATS = {
    "TextGrid, long": as_grid(lambda r: {"A": said("A", r), "B": said("B", r) + said("B", [LAUGH], "<p:>")}),
    "TextGrid, short": as_grid(lambda r: {s: said(s, r, 'say "hi" ! 2') for s in "AB"}, "Save as short text file"),
    "TextGrid, UTF-16": as_grid(lambda r: {s: said(s, r, "ở địa") for s in "AB"}),
    "TextGrid, words and phones": as_grid(
        lambda r: {f"{s} - {level}": said(s, halves(r)) for s in "AB" for level in ("words", "phones")}
    ),
    "TextGrid per speaker": grid_per_speaker,
    "TextGrid and audio per speaker": lambda f, r: (grid_per_speaker(f, r), split_audio(f)),
    "RTTM and audio per speaker": lambda f, r: (rttm(f, r), split_audio(f)),
    "RTTM and a folder per side": lambda f, r: (rttm(f, r), split_audio(f, "{}/" + f"{NAME}.wav")),
    "RTTM with spaces in names": as_lines(f"{NAME}.rttm", "SPEAKER my call 1 {a} {d} <NA> <NA> Speaker {c1} <NA>"),
    "ELAN": elan,
    "CHAT": chat,
    "STM": as_lines(
        "all.stm",
        f"{NAME} {{n}} {{n}} {{a}} {{b}} <o,f0,male> (hi)",
        f";; note\n{NAME} A inter_segment_gap 0 1 <o,,unknown>\n{NAME} B B 19 20 ignore_time_segment_in_scoring\n",
    ),
    "CTM": as_lines("all.ctm", f"{NAME} {{n}} {{a}} {{d}} hi 0.9", f"{NAME} B 15 2 <sil>\n", words=True),
    "lhotse": lhotse,
    "lhotse cuts": lambda f, r: lhotse(f, r, as_cuts=True),
    "Kaldi, a recording per side": lambda f, r: kaldi(f, r, by_command=True),
    "Kaldi, with channels": lambda f, r: kaldi(f, r, by_command=False),
    "Switchboard": switchboard,
    "WhisperX": as_json(whisperx),
    "Deepgram": as_json(deepgram),
    "AssemblyAI": as_json(assemblyai),
    "AWS": as_json(aws),
    "Google": as_json(google),
    "ElevenLabs": as_json(elevenlabs),
    "Label Studio": as_json(label_studio, "export.json"),
    "SegLST": as_json(seglst, "ref.seglst.json"),
    "flat words": as_json(lambda r: [{"word": "so", "start": a, "end": b, "speaker": n} for n, _, a, b in halves(r)]),
    "Teams": as_lines(f"{NAME}.vtt", "\ncue-{i}\n{ta} --> {tb} align:start\n<v Dr {n} Lee>note: hi</v>", "WEBVTT\n"),
    "Zoom": as_lines(f"{NAME}.transcript.vtt", "\n{i}\n{ta} --> {tb}\nDr {n} Lee: at 10:30", "WEBVTT\n"),
    "SRT": as_lines(f"{NAME}.srt", "{i}\n{ta} --> {tb}\n[SPEAKER_0{c}]: <i>hello</i>\nthere\n"),
    "Audacity": as_lines(f"{NAME}.txt", "{a:.6f}\t{b:.6f}\t{n}\n\\\t100.0\t900.0"),
    "TSV with other names": as_lines(
        "t.tsv", f"{NAME}\t{{n}}\t{{a}}\t{{b}}", "File Name\tSpeaker ID\tOnset (s)\tOffset (s)\n"
    ),
    "a table per recording, in ms": as_lines(f"{NAME}.csv", "{n},{a}e3,{b}e3", "spk,start_ms,end_ms\n"),
    "a table by session": as_lines("t.csv", f"{NAME},{{n}},{{a}},{{b}}", "session_id,speaker,start,end\n"),
    "clock times": as_lines("t.csv", f"{NAME},{{n}},0:00:{{a}},00:{{b}}", "recording,talker,begin,stop\n"),
    "JSON Lines": as_lines("m.jsonl", NEMO_LINE),
    "JSON Lines named .json": as_lines("manifest.json", NEMO_LINE),
}
