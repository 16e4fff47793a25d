"""`turnprobe selftest`: does this device give what the CPU gives? It needs no data and no network."""

from collections.abc import Callable
from functools import partial

import torch
import transformers

from turnprobe.extract.devices import choose_device
from turnprobe.pipelines.device_checks.encoders import DESIGNS, check_encoder
from turnprobe.pipelines.device_checks.outcome import HEADER, Outcome
from turnprobe.pipelines.device_checks.trainings import RECOGNISERS, check_training


def selftest(device: str | None = None) -> bool:
    """Print how well each encoder family and recogniser agrees with the CPU, and its speed. Say whether all agree."""
    chosen, show = choose_device(device), partial(print, flush=True)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name = f" ({torch.cuda.get_device_name(chosen)})" if chosen.type == "cuda" else ""
    show(f"On {chosen}{name}, with torch {torch.__version__} and transformers {transformers.__version__}.")

    outcomes = []
    parts: list[tuple[str, Callable, list[str]]] = [
        ("Encoders: the worst cosine of any cut and layer to float32 on the CPU.", check_encoder, list(DESIGNS)),
        ("Training: how closely the loss follows that of float32 on the CPU.", check_training, list(RECOGNISERS)),
    ]
    for title, check, models in parts:
        show(f"\n{title}\n{HEADER}")
        for model in models:
            try:
                with torch.random.fork_rng(devices=[]):
                    for outcome in check(model, chosen):
                        outcomes.append(outcome)
                        show(outcome)
            except Exception as error:  # A crash on this device is a finding, and the other models may yet work.
                cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
                outcomes.append(Outcome(model, "", passed=False, error=cause))
                show(outcomes[-1])
    failed = dict.fromkeys(outcome.model for outcome in outcomes if not outcome.passed)
    show(f"\nDo not trust {chosen} with: {', '.join(failed)}." if failed else f"\nAll {len(outcomes)} checks agree.")
    return not failed
