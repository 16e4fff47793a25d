"""Random sequences of commands, with inputs replaced, files removed and commands refused in between.

Whatever came before, a refusal leaves the run's bytes alone, a report holds only rows that a fresh folder gives too,
and the run ends with the tables of a fresh folder.
"""

import random
import shutil

import pytest

from tests.support.corpora import import_cue
from tests.support.runs import assert_same_run, assert_unchanged, merge_speakers, refused, snapshot, written_tables
from turnprobe import pipelines
from turnprobe.extract import Cache, UserError

STEPS = 24
PEEKER = "peeker=python:tests.support.planted_encoders:Peeker"
STUDY = {"detectors": "logistic", "collars": 10, "add": "prosody/vad"}
PARTS = ["curve", "audit", "baselines", "similarity"]
# Their rows do not depend on which other layers have been probed.
INDEPENDENT_TABLES = {"curve", "penalties", "groups", "baselines", "audit", "similarity"}


class Sequence:
    """A run, and what was last put into it."""

    def __init__(self, run, calls, rng):
        self.run, self.calls, self.rng = run, calls, rng
        self.given = rng.choice([None, "g"])
        self.ahead, self.strength, self.merges, self.older = None, 1.0, 0, 6
        self.speakers = sorted(set(Cache.open(run).cuts["speaker"]))
        import_cue(run, "g", self.strength)

    def metadata(self):
        path = self.run.parent / "speakers.csv"
        rows = (f"{name},{'old' if number < self.older else 'young'}\n" for number, name in enumerate(self.speakers))
        path.write_text("speaker,age\n" + "".join(rows))
        return path

    def extract(self):
        ahead = self.rng.choice([2, 10])
        overwrite = self.ahead is not None and self.rng.random() < 0.6
        pipelines.extract(self.calls, self.run, PEEKER, encoder_options={"ahead": ahead}, overwrite=overwrite)
        self.ahead = ahead

    def import_again(self):
        strength = self.rng.choice([0.0, 1.0, 3.0])
        import_cue(self.run, "g", strength, overwrite=self.rng.random() < 0.8)
        self.strength = strength

    def audit(self):
        pipelines.audit(self.run, overwrite=self.rng.random() < 0.2)

    def probe(self):
        older = self.older
        self.older = self.rng.choice([5, 6])
        options = {"only": self.rng.sample(PARTS, 2), "encoders": self.rng.choice([None, "fbank", "g", "peeker"])}
        try:
            pipelines.probe(self.run, **STUDY, **options, given=self.given, by="age", metadata=self.metadata())
        except UserError:
            self.older = older
            raise

    def endpoint(self):
        pipelines.endpoint(self.run)

    def report(self):
        pipelines.report(self.run)

    def edit_speakers(self):
        if self.merges < 3:
            merge_speakers(self.run)
            self.merges += 1

    def remove_a_file(self):
        pattern = self.rng.choice(["parts/*/*", "parts/*/*", "parts/*.json", "results/*", "*.json", "audit/*.*"])
        if files := sorted(self.run.glob(pattern)):
            self.rng.choice(files).unlink()

    def truncate_a_file(self):
        if files := sorted(self.run.glob("parts/*/*")):
            path = self.rng.choice(files)
            path.write_bytes(path.read_bytes()[:40])

    def make_a_mistake(self):
        run, calls = self.run, self.calls
        mistakes = [
            lambda: pipelines.extract(calls, run, PEEKER, layers="deep", limit=9, overwrite=True),
            lambda: pipelines.extract(calls, run, target="nobody", overwrite=True),
            lambda: pipelines.extract(calls, run, tail=1.0),
            lambda: pipelines.import_stream(run, calls / "call00.flac", "g", overwrite=True),
            lambda: pipelines.audit(run, cuts=9, device="abacus", overwrite=True),
            lambda: pipelines.probe(run, seed=3, by="height", overwrite=True),
            lambda: pipelines.endpoint(run, jobs=0, overwrite=True),
        ]
        with refused(run, "."):
            self.rng.choice(mistakes)()

    def step(self):
        commands = [self.extract, self.import_again, self.audit, self.probe, self.probe, self.endpoint, self.report]
        accidents = [self.edit_speakers, self.remove_a_file, self.truncate_a_file, self.make_a_mistake]
        action, before = self.rng.choice([*commands, *accidents]), snapshot(self.run)
        try:
            action()
        except UserError as error:
            print(action.__name__, "was refused:", error)
            assert_unchanged(self.run, before)
        else:
            print(action.__name__)

    def repeat_inputs_in(self, fresh):
        import_cue(fresh, "g", self.strength)
        if self.ahead:
            pipelines.extract(self.calls, fresh, PEEKER, encoder_options={"ahead": self.ahead})
        for _ in range(self.merges):
            merge_speakers(fresh)

    def finish(self, run):
        pipelines.audit(run)
        for encoders in (None, "g"):
            study = STUDY | {"only": PARTS, "encoders": encoders, "by": "age", "metadata": self.metadata()}
            pipelines.probe(run, **study, given=self.given)
        pipelines.endpoint(run)


def rows_on_show(run):
    try:
        pipelines.report(run)
    except UserError:
        return {}
    return {name: set(text.splitlines()) for name, text in written_tables(run).items() if name in INDEPENDENT_TABLES}


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 22, 27])
def test_any_sequence_ends_as_a_fresh_folder(seed, audited_base, calls, tmp_path, plain_report):
    run, fresh = (shutil.copytree(audited_base, tmp_path / name) for name in ("run", "fresh"))
    sequence = Sequence(run, calls, random.Random(seed))
    pipelines.probe(run, **STUDY, only="curve", given=sequence.given)
    for _ in range(STEPS):
        sequence.step()
    shown = rows_on_show(run)

    sequence.repeat_inputs_in(fresh)
    for folder in (run, fresh):
        sequence.finish(folder)
    assert_same_run(run, fresh)
    assert (run / "report.html").read_text() == (fresh / "report.html").read_text()
    for name, rows in shown.items():
        # The clock's row follows the encoders that are audited, and the last audit may have added one.
        rows = {row for row in rows if not row.startswith("elapsed,0,causal_auc")}
        assert rows <= set(written_tables(fresh)[name].splitlines())
