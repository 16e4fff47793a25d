"""The baseline for extraction: a transformers loop that saves every layer of each WAV in a folder."""

import sys
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
import transformers


def main(name: str, wavs: Path, output: Path, precision: str) -> None:
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    kind = model.config.model_type
    encoder, frame_rate = model.encoder if kind in ("whisper", "mimi") else model, 25 if kind == "mimi" else 50
    output.mkdir()
    for path in sorted(wavs.iterdir()):
        samples, rate = soundfile.read(path, dtype="float32")
        if rate != extractor.sampling_rate:
            samples, rate = soxr.resample(samples, rate, extractor.sampling_rate), extractor.sampling_rate
        where = {"device": model.device.type} if kind == "whisper" else {}
        inputs = extractor(samples, sampling_rate=rate, return_tensors="pt", **where).to(model.device)
        with torch.inference_mode(), torch.autocast(model.device.type, enabled=precision == "autocast"):
            layers = encoder(**inputs, output_hidden_states=True).hidden_states
        np.save(output / path.stem, torch.cat(layers)[:, : -(-len(samples) * frame_rate // rate)].half().cpu().numpy())


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4])
