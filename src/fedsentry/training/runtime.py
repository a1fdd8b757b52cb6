"""How JAX is set up in this process. It has to happen before JAX runs anything."""

import os

import jax
import platformdirs

_CACHE_BYTES = 1 << 28


def set_up_jax() -> None:
    """Each kernel runs on the thread that calls it, and compiled kernels stay in the user's cache folder."""
    # XLA would split a large sum over the cores, and the model would then depend on how many there are.
    os.environ.setdefault("PJRT_NPROC", "1")
    options: dict[str, object] = {"jax_cpu_enable_async_dispatch": False}
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        options |= {
            "jax_compilation_cache_dir": str(platformdirs.user_cache_path("fedsentry") / "kernels"),
            "jax_compilation_cache_max_size": _CACHE_BYTES,
            "jax_persistent_cache_min_compile_time_secs": 0.05,
        }
    for name, value in options.items():
        jax.config.update(name, value)  # type: ignore[no-untyped-call]
