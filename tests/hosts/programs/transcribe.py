"""usage: transcribe.py MODEL SPEECH.f32"""

import sys

import numpy as np
from pywhispercpp.model import Model

model = Model(sys.argv[1], audio_ctx=384, no_timestamps=True)
print(*(segment.text for segment in model.transcribe(np.fromfile(sys.argv[2], np.float32))))
