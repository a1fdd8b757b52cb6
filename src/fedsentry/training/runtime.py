"""How JAX is set up in this process."""

from functools import cache

import jax
import platformdirs

_CACHE_BYTES = 1 << 28


@cache
def set_up_jax() -> None:
    """Keep compiled kernels in the user's cache folder, unless JAX was given a folder already."""
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        _set(
            jax_compilation_cache_dir=str(platformdirs.user_cache_path("fedsentry") / "kernels"),
            jax_compilation_cache_max_size=_CACHE_BYTES,
            jax_persistent_cache_min_compile_time_secs=0.05,
        )


def _set(**options: object) -> None:
    for name, value in options.items():
        jax.config.update(name, value)  # type: ignore[no-untyped-call]
