"""What this machine's processor can do."""

from functools import cache

import torch


def cpu_has_bfloat16() -> bool:
    """In hardware. Emulated, it is slower than float32."""
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


@cache
def cpu_is_intel() -> bool:
    return "Intel" in torch.cpu.get_capabilities().get("cpu_name", "")
