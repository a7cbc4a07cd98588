"""in_ncnn.py MODEL.param PRECISION TIMES: runs NanoDet-Plus up to its last convolutions. For an Arm Python."""

import sys
from pathlib import Path

import ncnn

graph, precision, times = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
net = ncnn.Net()
net.opt.num_threads, net.opt.use_bf16_storage = 1, False
net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = precision != "FP32"
assert net.load_param(str(graph)) == net.load_model(str(graph.with_suffix(".bin"))) == 0
image = ncnn.Mat(416, 416, 3)
image.fill(0.5)
last_maps = [line.split()[4] for line in graph.read_text().splitlines() if line.startswith("Slice")]
for _ in range(times):
    with net.create_extractor() as extractor:
        extractor.input("data", image)
        assert not any(extractor.extract(name)[0] for name in last_maps)
