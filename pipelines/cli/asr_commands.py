"""The commands of the ASR experiments."""

from pathlib import Path
from typing import Annotated

import typer

from turnprobe import pipelines
from turnprobe.pipelines.cli.options import (
    Annotations,
    CorpusArgument,
    Device,
    Jobs,
    Layers,
    Limit,
    Longest,
    MetadataFile,
    MovedCorpus,
    Out,
    Overwrite,
    RunArgument,
    SkipErrors,
    Speakers,
    SpeakerScope,
    Tiers,
    given_only,
    option,
)

Preset = Annotated[str | None, option("Default: paper on a GPU, small on a CPU.", metavar="paper|small")]
Seeds = Annotated[int | None, option("How many seeds each condition trains with. Default: 3.")]
Epochs = Annotated[int | None, option("Most epochs. Default: the preset's.")]
Rate = Annotated[float | None, option("The learning rate. Default: the preset's.")]
Utterances = Annotated[int | None, option("At most this many utterances in each split.")]
Namesakes = Annotated[bool, option("Speakers that a model was tuned on only share names with these.", "--namesakes")]
Protocol = Annotated[str | None, option("paper resamples seeds; strict uses Student's t.", metavar="strict|paper")]


def film(
    runs: Annotated[list[Path], typer.Argument(help="Runs made with --task asr. Holm's correction covers them all.")],
    encoder: Annotated[str | None, option("The frozen backbone. Default: the only one.", metavar="NAME")] = None,
    layers: Layers = None,
    add: Annotated[str | None, option("The side input. Default: a prosody encoder.", metavar="STREAM[:LAYER]")] = None,
    prosody_from: Annotated[Path | None, option("Train the prosody encoder on this run.", metavar="RUN")] = None,
    preset: Preset = None,
    seeds: Seeds = None,
    epochs: Epochs = None,
    rate: Rate = None,
    limit: Utterances = None,
    protocol: Protocol = None,
    namesakes: Namesakes = False,
    out: Out = None,
    overwrite: Overwrite = False,
    device: Device = None,
    jobs: Jobs = None,
) -> None:
    """Does a side input lower WER by its information, or only by its parameters? FiLM with a null control."""
    pipelines.film(**given_only(locals()))
    from turnprobe.pipelines.cli.printing import print_experiments

    for run in runs:
        print_experiments(out or run, "film")


def finetune(
    corpus: CorpusArgument,
    folder: Annotated[Path, typer.Argument(help="Where the fine-tuned model goes.")],
    encoder: Annotated[str, option("A Hugging Face name or folder.", "--encoder", metavar="SPEC")],
    top: Annotated[str | None, option("How many layers learn. Default: all; 4 in small.", metavar="N|all")] = None,
    hours: Annotated[float | None, option("Train on the subset that delta --hours takes.")] = None,
    preset: Preset = None,
    epochs: Epochs = None,
    rate: Rate = None,
    seed: Annotated[int | None, option("Default: 0.")] = None,
    speakers: Speakers = None,
    annotations: Annotations = None,
    tiers: Tiers = None,
    metadata: MetadataFile = None,
    speaker_scope: SpeakerScope = None,
    longest: Longest = None,
    limit: Limit = None,
    skip_errors: SkipErrors = False,
    overwrite: Overwrite = False,
    device: Device = None,
    jobs: Jobs = None,
) -> None:
    """Fine-tune an encoder with character CTC on the training speakers, into a Hugging Face folder."""
    table = pipelines.finetune(**given_only(locals()))
    print(table.to_string(index=False, float_format="{:.2f}".format, na_rep="-"))


def delta(
    run: RunArgument,
    reference: Annotated[str, option("A fine-tuned stream: E.", "--reference", metavar="STREAM[:LAYER]")],
    tuned: Annotated[str, option("Another fine-tuned stream: B.", "--tuned", metavar="STREAM[:LAYER]")],
    pretrained: Annotated[str, option("B before fine-tuning: C.", "--pretrained", metavar="STREAM")],
    cross_domain: Annotated[
        list[str] | None, option("C as tuned on another domain. Repeatable.", metavar="STREAM")
    ] = None,
    hours: Annotated[list[str] | None, option("Nested training sets, as in 1,5,all.", metavar="LIST")] = None,
    preset: Preset = None,
    seeds: Seeds = None,
    epochs: Epochs = None,
    rate: Rate = None,
    limit: Utterances = None,
    protocol: Protocol = None,
    namesakes: Namesakes = False,
    out: Out = None,
    overwrite: Overwrite = False,
    device: Device = None,
    jobs: Jobs = None,
) -> None:
    """Fuse one encoder with what fine-tuning changed in another, against controls."""
    tables = pipelines.delta(**given_only(locals()))
    from turnprobe.pipelines.cli.printing import print_experiments

    print_experiments(out or run, *tables["wer"]["experiment"].unique())


def nonverbal(
    run: RunArgument,
    input: Annotated[str | None, option("Default: the only encoder, else fbank.", metavar="STREAM[:LAYER]")] = None,
    tags: Annotated[list[str] | None, option("Default: the paper's seven, and any spliced in.", metavar="LIST")] = None,
    ignore_tags: Annotated[list[str] | None, option("<Marks> that are no tags.", metavar="LIST")] = None,
    curriculum: Annotated[bool, option("Learn <NV> first, and then the tags.")] = True,
    frame_loss: Annotated[bool, option("Also classify frames, with SPN for the sounds.")] = True,
    scaffolding: Annotated[bool, option("Batch rare tags with common, related ones.")] = True,
    balance: Annotated[bool, option("Repeat the examples of rare tags.")] = True,
    conversion: Annotated[bool, option("Convert the examples of rare tags to other voices.")] = True,
    cap: Annotated[int | None, option("Most times an epoch takes an example, 2 to 5. Default: 3.")] = None,
    voices: Annotated[int | None, option("Voices for each, up to 10. Default: 10; 2 in small.")] = None,
    convert_with: Annotated[str | None, option("Such as Seed-VC. Default: Praat.", metavar="COMMAND")] = None,
    phones: Annotated[Path | None, option("Alignments: a CTM, or a folder of TextGrids.", metavar="PATH")] = None,
    ablate: Annotated[bool, option("Also turn each of the five off in turn.", "--ablate")] = False,
    sweep: Annotated[list[str] | None, option("Any of rare, scaffold, conversion.", metavar="LIST")] = None,
    words_only: Annotated[bool, option("Train without tags, for --start-from.", "--words-only")] = False,
    start_from: Annotated[Path | None, option("Begin with this transducer's weights.", metavar="MODEL")] = None,
    score: Annotated[Path | None, option("Train nothing: score these transcripts.", metavar="FILE")] = None,
    corpus: MovedCorpus = None,
    preset: Preset = None,
    seeds: Seeds = None,
    epochs: Epochs = None,
    rate: Rate = None,
    limit: Utterances = None,
    protocol: Protocol = None,
    namesakes: Namesakes = False,
    out: Out = None,
    overwrite: Overwrite = False,
    device: Device = None,
    jobs: Jobs = None,
) -> None:
    """Train a transducer that writes laughs, coughs and cries among the words, and see what helps the rare ones."""
    tables = pipelines.nonverbal(**given_only(locals()))
    from turnprobe.pipelines.cli.printing import print_experiments

    print_experiments(out or run, *tables["wer"]["experiment"].unique())


def transcribe(
    model: Annotated[str, typer.Argument(help="A folder under a run's models/, or a Hugging Face CTC model.")],
    audio: Annotated[list[Path], typer.Argument(help="Audio files.")],
    channel: Annotated[int | None, option("Counted from 0. Default: each in turn.")] = None,
    times: Annotated[bool, option("Give each tag its second, as in <laugh@1.24>.", "--times")] = False,
    streaming: Annotated[bool, option("Decode a transducer block by block.", "--streaming")] = False,
    device: Device = None,
    jobs: Jobs = None,
) -> None:
    """Print the words, and any tags, of new audio. With several files or channels, each line starts with its own."""
    table = pipelines.transcribe(**given_only(locals()))
    for row in table.itertuples():
        source = f"{row.audio}:{row.channel}" if table["channel"].any() else row.audio
        print(f"{source}\t{row.text}" if len(table) > 1 else row.text)


def add_commands(app: typer.Typer) -> None:
    for command in (film, finetune, delta, nonverbal, transcribe):
        app.command()(command)
