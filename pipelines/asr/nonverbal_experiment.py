"""`turnprobe nonverbal`: a transducer that writes laughs, coughs and cries, and what each technique adds to it."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from turnprobe.analysis.asr.contrasts import wer_tables
from turnprobe.analysis.tables import Tables
from turnprobe.extract.augment.voice_conversion import command_words
from turnprobe.extract.corpus.naming import safe_name
from turnprobe.extract.corpus.partition import TEST, TRAIN
from turnprobe.extract.corpus.tags import TAGS
from turnprobe.extract.digests import file_digest, file_signature
from turnprobe.extract.errors import UserError
from turnprobe.pipelines.asr.converted import converted_run, plan_conversions, require_convertible
from turnprobe.pipelines.asr.curriculum import TAG_TIMES, TwoStageTraining
from turnprobe.pipelines.asr.dataset import Dataset
from turnprobe.pipelines.asr.experiment import Experiment
from turnprobe.pipelines.asr.film_experiment import head_settings, train_film
from turnprobe.pipelines.asr.fitting import Trial, rows_that_fit
from turnprobe.pipelines.asr.frame_labels import FrameLabels
from turnprobe.pipelines.asr.publishing import notes_of, publish, score_trials
from turnprobe.pipelines.asr.tagged import Tagged
from turnprobe.pipelines.asr.variants import FULL, SWEEPS, WORDS_ONLY, Variant
from turnprobe.pipelines.console import say
from turnprobe.pipelines.options import Names, PathLike, as_path, command, listed, require_choice
from turnprobe.pipelines.run.files import HYPOTHESES, read_json
from turnprobe.pipelines.run.saved_models import DESCRIPTION, WEIGHTS, kind_in
from turnprobe.pipelines.run.sources import Source
from turnprobe.recognizers import film
from turnprobe.recognizers.pieces import train_pieces
from turnprobe.recognizers.transducer import FRAMES, PRESETS

CTC_HEAD = "ctc_head"

_CAPS, _MOST_VOICES = range(2, 6), 10


@command(Experiment.of)
def nonverbal(
    run: PathLike,
    *,
    input: str | None = None,
    tags: Names = None,
    ignore_tags: Names = None,
    curriculum: bool = True,
    frame_loss: bool = True,
    scaffolding: bool = True,
    balance: bool = True,
    conversion: bool = True,
    cap: int = 3,
    voices: int | None = None,
    convert_with: str | None = None,
    phones: PathLike | None = None,
    ablate: bool = False,
    sweep: Names = None,
    words_only: bool = False,
    start_from: PathLike | None = None,
    score: PathLike | None = None,
    corpus: PathLike | None = None,
    **options: Any,
) -> Tables:
    """Train what is asked for and not yet done, and return the tables of every finished condition."""
    experiment = Experiment.of("nonverbal", run, **options)
    if words_only:  # In a folder of its own, so that nothing which starts from it can replace it.
        experiment = replace(experiment, name="nonverbal_words")
    experiment.require_utterances()
    tagged = Tagged.read(experiment, tags, ignore_tags, trains=not (score or words_only))
    if score:
        return _score(experiment, tagged, as_path(score))
    preset, source = PRESETS[experiment.preset], _input(experiment, input)
    voices = preset.voices if voices is None else voices
    if cap not in _CAPS or not 1 <= voices <= _MOST_VOICES:
        raise UserError(f"--cap is {cap} and --voices {voices}. Give a cap of 2 to 5, and 1 to {_MOST_VOICES} voices.")
    if convert_with:
        command_words(convert_with)
    asked = Variant.of_words_only() if words_only else Variant(curriculum, frame_loss, scaffolding, balance, conversion)
    variants = _variants(asked, ablate, listed(sweep), tagged, voices)
    labels = FrameLabels.read(experiment.cache, as_path(phones) if phones else None, tagged.tags)
    earlier = as_path(start_from).absolute() if start_from else None
    settings = _model_settings(experiment, tagged, source, earlier) | {"frame_classes": labels.classes}

    converts = bool(tagged.rare) and any(variant.conversion for variant in variants)
    claimed = {"input": f"{source.stream}:{source.layer}", "tags": tagged.tags, "cap": cap, "phones": labels.checksum()}
    claimed |= {"start_from": earlier and "weights of checksum {1:08x}".format(*file_signature(earlier / WEIGHTS))}
    claimed |= {"start_from weights of digest": file_digest(earlier / WEIGHTS)} if earlier else {}
    claimed |= {"voices": voices, "convert_with": convert_with} if converts else {}
    rare_rows = [row for row in experiment.rows(TRAIN) if converts and set(tagged.rare) & set(tagged.tags_of[row])]
    if len(copies := plan_conversions(experiment, rare_rows, voices)):
        require_convertible(experiment.cache.stream(source.stream))
    claim = experiment.claim([source], **claimed)
    with experiment.working(claim) as in_training:
        runs = [experiment.run]
        if len(copies):
            runs.append(converted_run(in_training, copies, source, convert_with, corpus))
        dataset, recipe = Dataset(tuple(runs), {FRAMES: source}), experiment.recipe(preset.recipe)
        stages = TwoStageTraining(in_training, tagged, dataset, copies, labels, settings, recipe, cap, earlier)
        _train_all(stages, variants, source)
    tables = _tables(replace(stages, experiment=experiment), asked.name)
    described = {"input": claimed["input"], "rare": tagged.rare, "cap": cap, "converted_with": convert_with or "Praat"}
    return publish(experiment, claim.made_from, tables, **described)


def _input(experiment: Experiment, named: str | None) -> Source:
    if named is None and len(encoders := experiment.encoders()) > 1:
        raise UserError(f"{experiment.run} has {', '.join(encoders)}. Choose one, or fbank, with --input STREAM:LAYER.")
    return Source.parse(experiment.cache, named or (*experiment.encoders(), "fbank")[0])


def _variants(asked: Variant, ablate: bool, sweeps: list[str], tagged: Tagged, voices: int) -> list[Variant]:
    for sweep in sweeps:
        require_choice("sweep", sweep, SWEEPS)
    if sweeps and (asked.words_only or not tagged.rare):
        raise UserError("--sweep varies what rare tags get, and this training has none. Leave it out.")
    if tagged.rare:
        say(f"Rare tags, with under a fifth of the commonest's examples: {' '.join(tagged.rare)}.")
    elif not asked.words_only:
        say("No tag has under a fifth of the commonest's examples, so balance, scaffolding and conversion do nothing.")
    common = [tag for tag in tagged.tags if tag not in tagged.rare]
    swept = (variant for sweep in sweeps for variant in asked.swept(sweep, common, voices))
    return list(dict.fromkeys([asked, *(asked.ablated() if ablate else ()), *swept]))


def _model_settings(experiment: Experiment, tagged: Tagged, source: Source, earlier: Path | None) -> dict[str, Any]:
    cache, preset = experiment.cache, PRESETS[experiment.preset]
    reads = {"dims": source.dims(cache), "frame_rate": cache.frame_rate(source.stream, source.layer)}
    if earlier is None:
        tags = list(dict.fromkeys([*TAGS, *tagged.tags]))
        words = [
            " ".join(word for word in tagged.texts[row].split() if word not in tags) for row in experiment.rows(TRAIN)
        ]
        sizes = {"size": asdict(preset.size), "joint_dims": preset.joint_dims}
        return reads | sizes | {"pieces": train_pieces(words, tags, preset.pieces), "tags": tags}
    if kind_in(earlier) != "transducer":
        raise UserError(f"--start-from: {earlier} is not a transducer. Train one with `nonverbal --words-only`.")
    described = read_json(earlier / DESCRIPTION)
    settings, tested = described["settings"], set(cache.cuts["speaker"].iloc[experiment.rows(TEST)])
    faults = [f"reads {name} {settings[name]}, not {value}" for name, value in reads.items() if settings[name] != value]
    faults += [f"has no piece for {tag}" for tag in tagged.tags if tag not in settings["tags"]]
    faults += [f"has seen the test speaker {speaker}" for speaker in sorted(tested & set(described["speakers"]))]
    if earlier.resolve().is_relative_to(experiment.folder.resolve()):
        raise UserError(f"--start-from: {earlier} is among the models that this command trains. Give it an --out.")
    if faults:
        raise UserError(f"--start-from: {earlier} {faults[0]}. Train it on this input, with these tags and this split.")
    return settings


def _train_all(stages: TwoStageTraining, variants: list[Variant], source: Source) -> None:
    experiment, seeds = stages.experiment, range(stages.experiment.seeds)
    first = {
        stages.first_stage(variant, seed).folder / DESCRIPTION: partial(stages.train_first_stage, variant, seed)
        for variant in variants
        for seed in seeds
    }
    dataset = Dataset((experiment.run,), {source.layer: source})
    try:
        rows, recipe = rows_that_fit(experiment, dataset), experiment.recipe(film.PRESETS[experiment.preset].recipe)
    except UserError:
        say(f"There is no {CTC_HEAD} to compare with: {source.label} has too few frames for character CTC.")
    else:
        for trial in (Trial(experiment, CTC_HEAD, seed, dataset, rows, recipe) for seed in seeds):
            first[trial.result] = partial(train_film, trial, head_settings(experiment, [source]))
    experiment.run_unfinished(first, stages.recipe.epochs)
    second = {
        experiment.model_folder(variant.name, seed) / HYPOTHESES: partial(stages.train_second_stage, variant, seed)
        for variant in variants
        for seed in seeds
    }
    experiment.run_unfinished(second, stages.recipe.epochs)


def _tables(stages: TwoStageTraining, main: str) -> Tables:
    """Score every condition that has all its seeds, whichever command trained it."""
    experiment, seeds = stages.experiment, range(stages.experiment.seeds)
    begun = {path.parent.name.removesuffix("-seed0") for path in experiment.folder.glob(f"*-seed0/{HYPOTHESES}")}
    names = [name for name in begun if all((experiment.model_folder(name, s) / HYPOTHESES).is_file() for s in seeds)]
    main = FULL if FULL in names else main
    names.sort(key=lambda name: (name != main, name in (CTC_HEAD, WORDS_ONLY), name))
    trials = [
        Trial(experiment, name, seed, stages.dataset, experiment.rows(TRAIN), stages.recipe)
        for name in names
        for seed in seeds
    ]
    tagging = [name for name in names if name not in (CTC_HEAD, WORDS_ONLY)]
    families = {"techniques": [(main, name) for name in tagging[1:]]}
    families["yardsticks"] = [(main, name) for name in names[1:] if name not in tagging]
    tables = score_trials(experiment, trials, families)
    hypotheses = tables["hypotheses"]
    tables |= stages.tagged.scores(
        experiment, hypotheses[hypotheses["condition"].isin(tagging)], families["techniques"]
    )
    if tagging:
        trials = [trial for trial in trials if trial.condition in tagging]
        counts = {(t.condition, tag): pair for t in trials for tag, pair in notes_of(t)["tag_counts"].items()}
        tables["tag_counts"] = pd.DataFrame(
            [(*key, *pair) for key, pair in counts.items()], columns=["condition", "tag", "before", "after"]
        )
        times = {(t.condition, t.seed): pd.read_parquet(t.folder / TAG_TIMES) for t in trials}
        tables["tag_times"] = pd.concat(times, names=["condition", "seed"]).reset_index(["condition", "seed"])
    return tables


def _score(experiment: Experiment, tagged: Tagged, path: Path) -> Tables:
    condition = f"scored_{safe_name(path.stem)}"
    experiment = replace(experiment, name=condition, seeds=1)
    hypotheses = tagged.hypotheses_in(path, experiment, condition)
    tables = wer_tables(hypotheses, {}, experiment.protocol) | tagged.scores(experiment, hypotheses)
    made_from = experiment.claim([]).made_from
    return publish(experiment, made_from, tables | {"hypotheses": hypotheses}, scored_file=str(path), rare=tagged.rare)
