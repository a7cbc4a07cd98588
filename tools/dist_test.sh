#!/usr/bin/env bash
# MMDet's interface: tools/dist_test.sh CONFIG CHECKPOINT PROCESSES [FLAGS], with NNODES, NODE_RANK, MASTER_ADDR and PORT.
set -eu
exec "${PYTHON:-python}" -m torch.distributed.run --nproc_per_node="$3" --nnodes="${NNODES:-1}" \
    --node_rank="${NODE_RANK:-0}" --master_addr="${MASTER_ADDR:-127.0.0.1}" --master_port="${PORT:-29500}" \
    "$(dirname "$0")/test.py" "$1" "$2" --launcher pytorch "${@:4}"
