"""Answers a prompt in llama-cpp-python, after loading the given backends as docs/hosts.md describes.

usage: python_host.py MODEL PROMPT LOGITS.npy BACKEND...
"""

import ctypes
import os
import sys
from pathlib import Path

import llama_cpp
import numpy as np

model, prompt, logits, *backends = sys.argv[1:]
ggml = ctypes.CDLL(Path(os.environ["LLAMA_CPP_LIB_PATH"], "libggml.so"))
ggml.ggml_backend_load.restype = ctypes.c_void_p
for backend in backends:
    assert ggml.ggml_backend_load(backend.encode()), f"{backend} did not load"

llm = llama_cpp.Llama(model, n_gpu_layers=-1, n_ctx=256, logits_all=True)
print(llm(prompt, max_tokens=7, temperature=0)["choices"][0]["text"])
np.save(logits, llm.scores[: llm.n_tokens])
