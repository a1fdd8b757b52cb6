"""How JAX is set up in this process. It has to happen before JAX runs anything."""

import os

import jax
import platformdirs

from fedsentry.parallel import cores

_CACHE_BYTES = 1 << 28


def set_up_jax() -> None:
    """A call returns when its kernel has run, and compiled kernels stay in the user's cache folder."""
    # XLA splits a large sum by the size of its pool. One core gets the pool of two, and so the same model.
    os.environ.setdefault("PJRT_NPROC", str(max(cores(), 2)))
    options: dict[str, object] = {"jax_cpu_enable_async_dispatch": False}
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        options |= {
            "jax_compilation_cache_dir": str(platformdirs.user_cache_path("fedsentry") / "kernels"),
            "jax_compilation_cache_max_size": _CACHE_BYTES,
            "jax_persistent_cache_min_compile_time_secs": 0.05,
        }
    for name, value in options.items():
        jax.config.update(name, value)  # type: ignore[no-untyped-call]
