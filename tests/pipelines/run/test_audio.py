import shutil

import pytest
import soundfile

from turnprobe import pipelines
from turnprobe.extract import UserError


@pytest.mark.slow
def test_moved_audio_is_found_with_audio_root_and_changed_audio_is_refused(calls, tmp_path, turnprobe):
    corpus = shutil.copytree(calls, tmp_path / "corpus")
    pipelines.extract(corpus, tmp_path / "run", limit=6)
    moved = corpus.rename(tmp_path / "moved")
    with pytest.raises(UserError, match=r"is gone.*--audio-root"):
        pipelines.audit(tmp_path / "run")
    changed = shutil.copytree(moved, tmp_path / "changed")
    samples, rate = soundfile.read(changed / "call00.flac")
    soundfile.write(changed / "call00.flac", samples / 2, rate)
    with pytest.raises(UserError, match="has changed since"):
        pipelines.audit(tmp_path / "run", corpus=changed)
    assert turnprobe("audit", tmp_path / "run", "--audio-root", moved).returncode == 0
