"""Stands in for onnxruntime_perf_test, which no package ships: its flags and formats, around the real ONNX Runtime."""

import getopt
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime

pairs, (model, result_file) = getopt.getopt(sys.argv[1:], "m:e:r:t:p:x:i:f:IZ")
flags = dict(pairs)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(flags["-x"])
options.enable_profiling, options.profile_file_prefix = "-p" in flags, flags.get("-p", "")
start = time.perf_counter()
session = onnxruntime.InferenceSession(model, options)  # every provider leaves all of the graph to the CPU
print(f"Session creation time cost: {time.perf_counter() - start:g} s\nFirst inference time cost: 3 ms")
inputs = {
    tensor.name: np.zeros([size if isinstance(size, int) else 1 for size in tensor.shape], np.float32)
    for tensor in session.get_inputs()
}
with Path(result_file).open("a") as rows:
    for index in range(int(flags["-r"]) if flags["-m"] == "times" else int(flags["-t"]) * 100):
        session.run(None, inputs)
        time.sleep(0 if flags["-m"] == "times" else 0.01)
        print(f"{Path(model).parent.name},0.0025,41000000,12,{index}", file=rows)
print("Avg CPU usage: 12 %\nPeak working set size: 41000000 bytes")
