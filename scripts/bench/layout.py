"""What a GGUF file holds, without the values."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gguf import GGMLQuantizationType as T

Value = int | float | bool | list[int] | list[bool]
K_QUANT_BLOCK = 256


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]  # the row length comes last
    kind: T
    constant: float | None = None  # None: random values


@dataclass
class Layout:
    arch: str
    keys: dict[str, Value]  # without the architecture's prefix
    tensors: list[Tensor] = field(default_factory=list)

    def matrix(self, name: str, *shape: int, kind: T = T.Q4_K) -> None:
        """Random weights. Rows that a K-quant cannot divide become Q8_0."""
        fits = not kind.name.endswith("_K") or shape[-1] % K_QUANT_BLOCK == 0
        self.tensors.append(Tensor(f"{name}.weight", shape, kind if fits else T.Q8_0))

    def bias(self, name: str, *shape: int) -> None:
        self.tensors.append(Tensor(f"{name}.bias", shape, T.F32))

    def constant(self, name: str, *shape: int, value: float = 1.0) -> None:
        self.tensors.append(Tensor(name, shape, T.F32, value))

    def norms(self, prefix: str, length: int, *names: str) -> None:
        for name in names:
            self.constant(f"{prefix}{name}.weight", length)


def attention_keys(heads: int, kv_heads: int | list[int], key: int, value: int, rope: int) -> dict[str, Value]:
    sizes = {"head_count": heads, "head_count_kv": kv_heads, "key_length": key, "value_length": value}
    return {f"attention.{name}": size for name, size in sizes.items()} | {"rope.dimension_count": rope}
