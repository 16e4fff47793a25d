"""Choosing a device, and what it can do."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from turnprobe.extract.errors import StoppedError, UserError

# Only CUDA's allocator has an error class for this. MPS, pinned memory, cuBLAS, cuDNN and cuFFT say it in words.
_OUT_OF_MEMORY = re.compile("out of memory|Invalid buffer size|ALLOC(ATION)?_FAILED")
_FIRST_IN_CUDA_13, _FIRST_WITH_BFLOAT16 = (7, 5), (8, 0)  # compute capabilities


def choose_device(requested: str | None) -> torch.device:
    """CUDA when there is one, else MPS, else the CPU. It must be able to run a kernel."""
    if requested is None or requested == "auto":
        requested = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    try:
        device = torch.device(requested)
        _run_a_kernel(device)
    except (RuntimeError, AssertionError, ImportError) as error:
        if is_out_of_memory(error):
            raise UserError(f"{requested} has no free memory. Free it, or give another --device.") from error
        if "no kernel image" in str(error):
            raise UserError(_wheel_advice(device)) from error
        raise UserError(
            f"--device {requested} is not available here. Give cpu, cuda, cuda:N or mps, or leave it out."
        ) from error
    return device


def _run_a_kernel(device: torch.device) -> None:
    (torch.ones(1, device=device) + 1).cpu()


def _wheel_advice(device: torch.device) -> str:
    wheel = "cu126" if torch.cuda.get_device_capability(device) < _FIRST_IN_CUDA_13 else "cu130"
    return (
        f"torch {torch.__version__} has no code for the {torch.cuda.get_device_name(device)}. Pass --device cpu, or "
        f"install a build that has: pip install --force-reinstall torch=={torch.__version__.partition('+')[0]} "
        f"--index-url https://download.pytorch.org/whl/{wheel}"
    )


def half_types(device: torch.device) -> list[str]:
    """Return the half types that are fast on this device, the more precise first."""
    if device.type == "cpu":
        features = torch.cpu.get_capabilities()
        return ["bfloat16"] if any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16")) else []
    fast_bfloat16 = device.type == "cuda" and torch.cuda.get_device_capability(device) >= _FIRST_WITH_BFLOAT16
    return ["float16", "bfloat16"] if fast_bfloat16 else ["float16"]


def is_out_of_memory(error: BaseException | None) -> bool:
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))


@contextmanager
def memory_explained(what: str, device: torch.device) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise StoppedError(
            f"{what} does not fit in {device}. Free it or pass --device cpu, and the same command goes on."
        ) from error


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
