"""usage: complete.py MODEL PROMPT"""

import sys

import xllamacpp

options = xllamacpp.CommonParams()
options.model.path, options.n_ctx, options.warmup = sys.argv[1], 256, False
print(xllamacpp.Server(options).handle_completions({"prompt": sys.argv[2], "max_tokens": 7, "temperature": 0}))
