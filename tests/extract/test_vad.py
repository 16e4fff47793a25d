import subprocess
import sys

import pytest


@pytest.mark.slow
def test_the_vad_leaves_torchs_threads_alone():

    script = (
        "import numpy, torch; torch.set_num_threads(3)\n"
        "from turnprobe.extract.vad import speech_spans\n"
        "speech_spans(numpy.zeros(16000, 'float32'), 16000); print(torch.get_num_threads())"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.strip() == "3"
