"""The one training loop: mixed precision, early stopping, and a checkpoint from which it resumes exactly."""

import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from turnprobe.extract.devices import half_types
from turnprobe.extract.errors import StoppedError, UserError
from turnprobe.extract.frames import rng_for
from turnprobe.extract.parallel import Progress, map_ahead, no_progress
from turnprobe.extract.whole_files import replacing
from turnprobe.recognizers.batches import Batch

Load = Callable[[list[int]], Batch]

CHECKPOINT = "checkpoint.safetensors"
NOTHING_RIGHT = 100.0  # the WER of a model that writes nothing

_CHECKPOINT_SECONDS = 120
_MOST_STRETCHED_EPOCHS = 60


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch: int
    rate: float
    accumulate: int = 1
    betas: tuple[float, float] = (0.9, 0.999)
    decay: float = 0.01
    clip: float = 1.0
    warmup: float = 0.0  # With any, the rate rises over this share of the training, and then falls to 0.
    patience: int = 10
    least_steps: int = 0

    def sized_for(self, utterances: int) -> "Recipe":
        """Give a small corpus more epochs, since a model needs some number of steps whatever it learns from."""
        steps = -(-utterances // (self.batch * self.accumulate))
        return replace(self, epochs=max(self.epochs, min(-(-self.least_steps // steps), _MOST_STRETCHED_EPOCHS)))

    def rate_at(self, share_done: float) -> float:
        if not self.warmup:
            return self.rate
        return self.rate * min(share_done / self.warmup, (1 - share_done) / (1 - self.warmup))


@dataclass
class History:
    """Each finished epoch's mean loss and validation score, and how far the next has come."""

    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    step: int = 0
    loss_so_far: float = 0.0

    @property
    def best_epoch(self) -> int:
        """Count from 1, and of equals take the last."""
        return len(self.scores) - self.scores[::-1].index(min(self.scores))

    def is_stale(self, patience: int) -> bool:
        """CTC writes nothing for its first epochs, which is no reason to give up."""
        best = min(self.scores, default=math.inf)
        return best < NOTHING_RIGHT and len(self.scores) - 1 - self.scores.index(best) >= patience


def training_type(device: torch.device) -> torch.dtype | None:
    """Return the half type that training takes on this device, if any."""
    halves = half_types(device) if device.type != "mps" else []
    return getattr(torch, halves[-1]) if halves else None


def loaded_ahead(load: Load, batches: Sequence[list[int]], device: torch.device) -> Iterator[Batch]:
    """Read the next batches while a GPU works on this one."""
    if device.type == "cpu":
        yield from map(load, batches)
        return
    with ThreadPoolExecutor(4) as pool:
        yield from (batch.to(device) for batch in map_ahead(pool, load, batches, ahead=4))


@dataclass
class Training:
    """Trains a model that has `loss(batch)`, and leaves it with the weights that scored lowest on validation."""

    model: Any
    recipe: Recipe
    batches_of: Callable[[int], list[list[int]]]  # an epoch's batches, the same whenever asked
    load: Load
    validate: Callable[[], float]
    folder: Path
    seed: int
    device: torch.device
    title: str = ""
    progress: Progress = no_progress
    on_epoch: Callable[[History], object] = bool

    def run(self) -> History:
        self.model.to(self.device)
        self._weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self._optimiser = torch.optim.AdamW(
            self._weights, self.recipe.rate, self.recipe.betas, weight_decay=self.recipe.decay, fused=True
        )
        self._half = training_type(self.device)
        self._scaler = torch.GradScaler(self.device.type, enabled=self._half == torch.float16)
        self._best: dict[str, Tensor] = {}
        history = self._resume()
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            while len(history.scores) < self.recipe.epochs and not history.is_stale(self.recipe.patience):
                self._epoch(history)
                self._save(history)
                self.on_epoch(history)
        self.model.load_state_dict(self._best)
        self.model.eval()
        return history

    def _epoch(self, history: History) -> None:
        epoch, size = len(history.scores), self.recipe.accumulate
        batches = self.batches_of(epoch)
        steps, saved_at = -(-len(batches) // size), time.monotonic()
        loaded = loaded_ahead(self.load, batches[history.step * size :], self.device)
        self.model.train()
        with self.progress(f"{self.title}, epoch {epoch + 1}", steps - history.step) as advance:
            while history.step < steps:
                # Each step has randomness of its own, so a checkpoint need not hold any.
                self._seed(int(rng_for("step", self.seed, epoch, history.step).integers(2**62)))
                self._optimiser.param_groups[0]["lr"] = self.recipe.rate_at(
                    (epoch + (history.step + 0.5) / steps) / self.recipe.epochs
                )
                loss = self._step(loaded, min(size, len(batches) - history.step * size))
                if not math.isfinite(loss):
                    raise self._failure(history)
                history.step, history.loss_so_far = history.step + 1, history.loss_so_far + loss
                advance(1)
                if time.monotonic() - saved_at > _CHECKPOINT_SECONDS:
                    self._save(history)
                    saved_at = time.monotonic()
        self.model.eval()
        with torch.inference_mode():
            score = self.validate()
        if not math.isfinite(score) or not all(weight.isfinite().all() for weight in self._weights):
            raise self._failure(history)
        if score <= min(history.scores, default=math.inf):
            self._best = {name: values.to("cpu", copy=True) for name, values in self.model.state_dict().items()}
        history.losses.append(history.loss_so_far / steps)
        history.scores.append(score)
        history.step, history.loss_so_far = 0, 0.0

    def _seed(self, seed: int) -> None:
        """`torch.manual_seed` takes a millisecond to ask after every kind of device."""
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            with torch.accelerator.device_index(self.device.index if self.device.type == "cuda" else None):
                torch.get_device_module(self.device).manual_seed(seed)  # It seeds the current GPU.

    def _step(self, loaded: Iterator[Batch], count: int) -> float:
        """Return the loss, or NaN without having changed the model."""
        self._optimiser.zero_grad()
        total = 0.0
        for _ in range(count):
            with torch.autocast(self.device.type, self._half, enabled=self._half is not None):
                loss = self.model.loss(next(loaded)) / count
            self._scaler.scale(loss).backward()
            total += loss.item()
        self._scaler.unscale_(self._optimiser)
        norm = torch.nn.utils.clip_grad_norm_(self._weights, self.recipe.clip)
        # In float16 an overflowing gradient is routine: the scaler skips that step.
        if not math.isfinite(total) or not (self._scaler.is_enabled() or norm.isfinite()):
            return math.nan
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return total

    def _failure(self, history: History) -> StoppedError:
        path = self.folder / CHECKPOINT
        kept = f"The last good checkpoint is kept in {path}." if path.is_file() else "There is no checkpoint yet."
        return StoppedError(
            f"{self.title}: the loss turned NaN in epoch {len(history.scores) + 1}, at step {history.step + 1}. {kept} "
            f"Train again with a --rate under {self.recipe.rate:g}, and --overwrite or --out."
        )

    def _save(self, history: History) -> None:
        moments = self._optimiser.state_dict()["state"]
        parts = {"model": self.model.state_dict(), "best": self._best} | {
            str(n): moment for n, moment in moments.items()
        }
        tensors = {
            f"{part}/{name}": values.to("cpu", copy=values.is_cuda).contiguous()
            for part, named in parts.items()
            for name, values in named.items()
        }
        notes = {"history": json.dumps(asdict(history)), "scaler": json.dumps(self._scaler.state_dict())}
        with replacing(self.folder / CHECKPOINT) as scratch:
            scratch.write_bytes(save(tensors, notes))

    def _resume(self) -> History:
        if not (path := self.folder / CHECKPOINT).is_file():
            return History()
        parts: dict[str, dict[str, Tensor]] = {"best": {}}
        try:
            with safe_open(path, "pt") as file:
                notes = file.metadata()
                for key in file.keys():  # noqa: SIM118  It is no dictionary.
                    part, _, name = key.partition("/")
                    parts.setdefault(part, {})[name] = file.get_tensor(key).clone()
        except SafetensorError as error:
            raise UserError(f"{path} is damaged. Delete it, and that training starts again.") from error
        self.model.load_state_dict(parts.pop("model"))
        self._best = parts.pop("best")
        moments = {int(number): moment for number, moment in parts.items()}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
        if scaler := json.loads(notes["scaler"]):
            self._scaler.load_state_dict(scaler)
        return History(**json.loads(notes["history"]))
