import shlex
import sys

import numpy as np
import parselmouth
import pytest
from pytest import approx

from turnprobe.extract import UserError
from turnprobe.extract.augment.voice_conversion import convert


def test_praat_moves_a_voice_to_its_target_and_keeps_its_length():
    source, target = (
        np.sign(np.sin(2 * np.pi * hz * np.arange(16_000) / 16_000)).astype("float32") / 5 for hz in (120, 220)
    )
    converted = convert(source, target)
    pitch = parselmouth.Sound(converted.astype(float), 16_000).to_pitch().selected_array["frequency"]
    assert np.median(pitch) == approx(220, rel=0.03)
    assert len(converted) == approx(len(source), abs=20)


def test_a_conversion_command_gets_arguments_and_its_failure_is_explained(tmp_path):
    (script := tmp_path / "seed vc.py").write_text(
        "import os, shutil, sys\nnamed = dict(zip(sys.argv[1::2], sys.argv[2::2]))\n"
        "assert named['--odd'] == '$(touch ran); *', 'no checkpoint'\n"
        "os.makedirs(named['--output']); shutil.copy(named['--target'], named['--output'] + '/vc_1.wav')\n"
    )
    source, target, program = (
        np.zeros(800, "float32"),
        np.full(900, 0.25, "float32"),
        shlex.join([sys.executable, str(script)]),
    )
    assert convert(source, target, f"{program} --odd '$(touch ran); *'") == approx(target)
    for command, message in (
        (f"{program} --odd 1", "exited with 1.*no checkpoint"),
        ("no-such-program", "No such file"),
        (f"{sys.executable} -c pass {{source}} {{output}}", "wrote no audio"),
    ):
        with pytest.raises(UserError, match=f"(?s)conversion command failed.*{message}.*--convert-with"):
            convert(source, target, command)
