import kaldi_native_fbank
import numpy as np
import pytest

from turnprobe.extract.fbank import fbank


@pytest.mark.parametrize("samples", [640, 16_000, 20_123])
def test_fbank_matches_kaldi(samples):
    audio = np.random.default_rng(0).normal(0, 0.1, samples).astype(np.float32)
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.frame_opts.snip_edges = 0, False
    options.mel_opts.num_bins, options.mel_opts.low_freq, options.mel_opts.high_freq = 80, 20, 7600
    kaldi = kaldi_native_fbank.OnlineFbank(options)
    kaldi.accept_waveform(16_000, audio.tolist())
    kaldi.input_finished()
    expected = [kaldi.get_frame(row) for row in range(kaldi.num_frames_ready)]
    np.testing.assert_allclose(fbank(audio), expected, atol=2e-3)
