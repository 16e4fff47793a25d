"""Running under `ulimit -v`. Some libraries hang or abort when they meet it, so it is checked beforehand."""

import psutil

from turnprobe.extract.errors import StoppedError

# What the libraries map as they load, and each thread's stack, heap and BLAS buffer. Little of it is ever touched.
LIBRARY_BYTES = 1.45e9
_SPARE_BYTES = 0.5e9


def require_address_space(more_bytes: float) -> None:
    """Stop with one message unless this process may map that much more."""
    if not hasattr(psutil, "RLIMIT_AS"):
        return
    process = psutil.Process()
    limit, _ = process.rlimit(psutil.RLIMIT_AS)
    needed = process.memory_info().vms + more_bytes + _SPARE_BYTES
    if limit != psutil.RLIM_INFINITY and needed > limit:
        raise StoppedError(
            f"This needs about {needed / 1e9:.1f} GB of virtual memory, and `ulimit -v` allows {limit / 1e9:.1f} GB. "
            "Raise that limit, or use fewer --jobs. Finished work is kept."
        )
