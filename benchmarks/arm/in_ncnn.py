"""Run NanoDet-Plus in ncnn, up to its last convolutions: ``in_ncnn.py MODEL.param PRECISION TIMES``.

This runs in an Arm Python under qemu, so it imports nothing of ours.
"""

import sys
from pathlib import Path

import ncnn

graph = Path(sys.argv[1])
precision = sys.argv[2]
times = int(sys.argv[3])

net = ncnn.Net()
net.opt.num_threads = 1
net.opt.use_bf16_storage = False
allows_fp16 = precision != "FP32"
net.opt.use_fp16_storage = allows_fp16
net.opt.use_fp16_packed = allows_fp16
net.opt.use_fp16_arithmetic = allows_fp16
graph_status = net.load_param(str(graph))
assert graph_status == 0
weights_status = net.load_model(str(graph.with_suffix(".bin")))
assert weights_status == 0

image = ncnn.Mat(416, 416, 3)
image.fill(0.5)
# A Slice reads each level's last convolution. The fifth word of a layer's line is the name of its input.
last_maps = [line.split()[4] for line in graph.read_text().splitlines() if line.startswith("Slice")]
for _ in range(times):
    with net.create_extractor() as extractor:
        extractor.input("data", image)
        for name in last_maps:
            status = extractor.extract(name)[0]
            assert status == 0
