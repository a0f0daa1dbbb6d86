"""Downloads a Hugging Face checkpoint and reads its weights, without PyTorch."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

Json = dict[str, Any]


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("repo", help="the model's name on huggingface.co")
    parser.add_argument("out", type=Path, help="the file to write")
    parser.add_argument("--download-to", type=Path, help="where downloads are kept (default: Hugging Face's cache)")
    return parser.parse_args()


def download(args: argparse.Namespace, *documents: str) -> tuple[list[Json], Path]:
    """The named JSON documents, parsed, and the file of weights."""
    try:
        *paths, weights = (
            Path(hf_hub_download(args.repo, name, cache_dir=args.download_to))
            for name in (*documents, "model.safetensors")
        )
    except (OSError, ValueError) as error:
        sys.exit(f"cannot download {args.repo}: {error}")
    return [json.loads(path.read_bytes()) for path in paths], weights


def read_weights(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    for name, tensor in sorted(safetensors.deserialize(path.read_bytes()), key=lambda entry: entry[0]):
        if tensor["dtype"] == "BF16":  # the upper half of a float32
            values = (np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16).view(np.float32)
        elif tensor["dtype"] == "F32":
            values = np.frombuffer(tensor["data"], np.float32)
        else:
            sys.exit(f"{name} is {tensor['dtype']}, and only BF16 and F32 weights are read")
        yield name, values.reshape(tensor["shape"])
