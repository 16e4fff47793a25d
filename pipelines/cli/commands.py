"""The command line. Each command imports its pipeline only when it runs, which keeps `--help` quick."""

import atexit
import gc
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from turnprobe import pipelines
from turnprobe.extract.errors import DamagedCacheError, UserError
from turnprobe.pipelines.cli.asr_commands import add_commands
from turnprobe.pipelines.cli.options import (
    Annotations,
    Backchannel,
    BackchannelPause,
    CorpusArgument,
    Device,
    Hdf5Argument,
    Jobs,
    LabelKind,
    Lapse,
    Layers,
    Limit,
    Longest,
    MetadataFile,
    MovedCorpus,
    Out,
    Overwrite,
    OverwriteFile,
    PitchCeiling,
    PitchFloor,
    Predict,
    RunArgument,
    SchedulerAddress,
    SilenceLabels,
    SkipErrors,
    Snap,
    Speakers,
    SpeakerScope,
    Tail,
    Target,
    Task,
    Tiers,
    given_only,
    option,
)
from turnprobe.pipelines.compute.memory import LIBRARY_BYTES, require_address_space

_INTERRUPTED = 130

app = typer.Typer(
    help="Does prosody add anything to what a speech encoder already knows? Layer by layer, with error bars.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def demo(
    run: RunArgument = Path("runs/demo"),
    corpus_only: Annotated[bool, option("Only write RUN/corpus and RUN/sounds.", "--corpus-only")] = False,
) -> None:
    """Synthesise two-party calls, and take them through extract, audit, probe and endpoint."""
    from turnprobe.pipelines.cli import printing
    from turnprobe.pipelines.demonstration import demo_corpus

    if corpus_only:
        print(demo_corpus(run))
        return
    printing.print_endpointing(pipelines.demo(run, on_curve=partial(printing.print_curve, run)))
    printing.print_report_path(run)


@app.command()
def cuts(
    corpus: CorpusArgument,
    audio: Annotated[Path | None, option("Also write each cut as a WAV here.", metavar="FOLDER")] = None,
    textgrid: Annotated[Path | None, option("Also write the turns as TextGrids here.", metavar="FOLDER")] = None,
    annotations: Annotations = None,
    tiers: Tiers = None,
    silence_labels: SilenceLabels = None,
    metadata: MetadataFile = None,
    task: Task = None,
    speakers: Speakers = None,
    longest: Longest = None,
    limit: Limit = None,
    target: Target = None,
    speaker_scope: SpeakerScope = None,
    snap: Snap = None,
    tail: Tail = None,
    lapse: Lapse = None,
    backchannel: Backchannel = None,
    backchannel_pause: BackchannelPause = None,
    skip_errors: SkipErrors = False,
    overwrite: OverwriteFile = False,
    jobs: Jobs = None,
) -> None:
    """List what extract would take, as CSV. Loads no encoder."""
    table = pipelines.cuts(**given_only(locals()))
    from turnprobe.pipelines.cli.printing import print_csv

    print_csv(table)


@app.command()
def extract(
    corpus: CorpusArgument,
    run: RunArgument,
    encoders: Annotated[
        list[str] | None,
        option(
            "A Hugging Face name or folder; text:MODEL, zipformer:FILE, random:SPEC, python:module:name. Repeatable.",
            "--encoder",
            metavar="[NAME=]SPEC",
        ),
    ] = None,
    layers: Layers = None,
    encoder_options: Annotated[
        list[str] | None, option("Such as window=10. Repeatable.", "--encoder-option", metavar="KEY=VALUE")
    ] = None,
    device: Device = None,
    precision: Annotated[
        str | None, option("auto is the fastest that stays true to float32.", metavar="auto|float32|bfloat16|float16")
    ] = None,
    annotations: Annotations = None,
    tiers: Tiers = None,
    silence_labels: SilenceLabels = None,
    metadata: MetadataFile = None,
    task: Task = None,
    speakers: Speakers = None,
    longest: Longest = None,
    limit: Limit = None,
    target: Target = None,
    speaker_scope: SpeakerScope = None,
    snap: Snap = None,
    tail: Tail = None,
    lapse: Lapse = None,
    backchannel: Backchannel = None,
    backchannel_pause: BackchannelPause = None,
    events: Annotated[Path | None, option("Splice these isolated sounds into pauses.", metavar="FOLDER")] = None,
    event_shares: Annotated[
        list[str] | None,
        option("How often each tag trains, as in breath=16,cry=1. Default: a long tail.", metavar="LIST"),
    ] = None,
    pitch_floor: PitchFloor = None,
    pitch_ceiling: PitchCeiling = None,
    skip_errors: SkipErrors = False,
    overwrite: Overwrite = False,
    jobs: Jobs = None,
    scheduler: SchedulerAddress = None,
) -> None:
    """Cache fbank, prosody and each encoder's layers. Run it again to resume, repair, or add an encoder."""
    pipelines.extract(**given_only(locals()))


@app.command()
def audit(
    run: RunArgument,
    predict: Predict = None,
    kind: LabelKind = None,
    cuts: Annotated[int | None, option("How many cuts to sample. Default: 2000.")] = None,
    frames: Annotated[int | None, option("How many scored frames for each. Default: 4.")] = None,
    corpus: MovedCorpus = None,
    device: Device = None,
    overwrite: Overwrite = False,
    jobs: Jobs = None,
    scheduler: SchedulerAddress = None,
) -> None:
    """Measure each encoder's look-ahead, and encode what the streaming reading, placebo and endpointer need."""
    table = pipelines.audit(**given_only(locals()))
    from turnprobe.pipelines.cli.printing import print_lookahead

    print_lookahead(table)


@app.command()
def probe(
    run: RunArgument,
    predict: Predict = None,
    kind: LabelKind = None,
    only: Annotated[
        list[str] | None,
        option("Any of curve, audit, baselines, reconstruction, features, selection, similarity.", metavar="LIST"),
    ] = None,
    encoders: Annotated[list[str] | None, option("Only this stream. Repeatable.", "--encoder", metavar="NAME")] = None,
    layers: Layers = None,
    detectors: Annotated[list[str] | None, option("Default: both.", "--detector", metavar="logistic|mlp")] = None,
    collars: Annotated[
        list[str] | None, option("Frames, or 'after'. Default: 10, 5, 15 and after.", "--collar", metavar="W")
    ] = None,
    add: Annotated[
        list[str] | None, option("What to add, such as prosody/pitch. Default: prosody.", metavar="STREAM[:LAYER]")
    ] = None,
    given: Annotated[list[str] | None, option("What both inputs get, such as prosody/vad.", metavar="STREAM")] = None,
    by: Annotated[list[str] | None, option("Also give the curve for each value of this.", metavar="COLUMN")] = None,
    metadata: MetadataFile = None,
    protocol: Annotated[str | None, option("Default: strict.", metavar="strict|paper")] = None,
    seed: Annotated[int | None, option("Seeds splits, shifts and draws. Default: 0.")] = None,
    out: Out = None,
    overwrite: Overwrite = False,
    jobs: Jobs = None,
    scheduler: SchedulerAddress = None,
) -> None:
    """Measure what the added stream is worth at each layer, and write the report. Keeps finished work."""
    options = given_only(locals())
    from turnprobe.pipelines.cli import printing
    from turnprobe.pipelines.run.predicted import results_folder

    folder = results_folder(run, predict, out)
    pipelines.probe(**options, on_curve=partial(printing.print_curve, folder))
    printing.print_report_path(folder)


@app.command()
def endpoint(run: RunArgument, out: Out = None, overwrite: Overwrite = False, jobs: Jobs = None) -> None:
    """Score detectors as a voice agent would use them, latency against false cut-offs, and save the best."""
    tables = pipelines.endpoint(run, out=out, overwrite=overwrite, jobs=jobs)
    from turnprobe.pipelines.cli import printing

    printing.print_endpointing(tables)
    printing.print_report_path(out or run)


@app.command()
def detect(
    run: Annotated[Path, typer.Argument(help="The folder in which endpoint saved its detector.")],
    audio: Annotated[Path, typer.Argument(help="An audio file with one speaker a channel.")],
    output: Annotated[Path | None, option("A .csv or .TextGrid. Default: stdout.", "--output", "-o")] = None,
    channel: Annotated[int | None, option("Counted from 0. Default: each in turn.")] = None,
    latency: Annotated[float | None, option("The mean latency to allow, in ms. Default: 600.")] = None,
    device: Device = None,
    overwrite: OverwriteFile = False,
) -> None:
    """Find turn ends in new audio, with no look at the future."""
    table = pipelines.detect(**given_only(locals()))
    from turnprobe.pipelines.cli.printing import print_csv

    if output is None:
        print_csv(table)


@app.command()
def report(
    run: Annotated[Path, typer.Argument(help="The run's folder, a target's in it, or one given to probe --out.")],
) -> None:
    """Draw the figures and write report.html again from the result tables."""
    from turnprobe.pipelines.cli.printing import print_report_path

    print_report_path(pipelines.report(run).parent)


@app.command()
def info(run: RunArgument) -> None:
    """Show streams, sizes and what is finished. Exits 1 if the cache is damaged."""
    from turnprobe.pipelines.cli.printing import print_info

    try:
        table = pipelines.info(run)
    except DamagedCacheError as error:
        print(error, file=sys.stderr)
        raise typer.Exit(1) from error
    print_info(run, table)
    if (table["state"] == "damaged").any():
        print(
            "The cache is damaged. Run the same `turnprobe extract`, and `audit`, again to repair it.", file=sys.stderr
        )
        raise typer.Exit(1)


@app.command()
def prosody(
    audio: Annotated[Path, typer.Argument(help="An audio file.")],
    output: Annotated[Path | None, option("Default: stdout.", "--output", "-o", metavar="FILE.csv")] = None,
    channel: Annotated[int | None, option("Counted from 0. Default: 0.")] = None,
    pitch_floor: PitchFloor = None,
    pitch_ceiling: PitchCeiling = None,
    overwrite: OverwriteFile = False,
) -> None:
    """Compute time, f0_hz and the 41 causal prosody features, 100 rows a second."""
    table = pipelines.prosody(**given_only(locals()))
    from turnprobe.pipelines.cli.printing import print_csv

    if output is None:
        print_csv(table)


@app.command()
def export(
    run: RunArgument,
    file: Hdf5Argument,
    stream: Annotated[str, option("The stream to write.", metavar="NAME")],
    layers: Layers = None,
    overwrite: OverwriteFile = False,
) -> None:
    """Write a cached stream to HDF5."""
    pipelines.export_stream(**locals())


@app.command("import")
def import_(
    run: RunArgument,
    file: Hdf5Argument,
    name: Annotated[str, option("The new stream's name.", "--name", metavar="NAME")],
    overwrite: Overwrite = False,
) -> None:
    """Add features of your own to the cache, from HDF5."""
    pipelines.import_stream(**locals())


@app.command()
def selftest(device: Device = None) -> None:
    """Check that every encoder family and recogniser gives on this device what it gives on the CPU."""
    if not pipelines.selftest(device):
        raise typer.Exit(1)


add_commands(app)


def main() -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    atexit.register(gc.freeze)  # Python's last sweep of torch's objects would take most of a second.
    try:
        require_address_space(LIBRARY_BYTES)
        app()
    except SystemExit as ending:
        if ending.code == _INTERRUPTED:
            print("\nInterrupted. Finished work is kept, and the same command goes on from there.", file=sys.stderr)
        raise
    except UserError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"{error.filename}: {error.strerror}. Check the path." if error.filename else error, file=sys.stderr)
        sys.exit(2)
