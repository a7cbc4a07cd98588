#!/usr/bin/env bash
# MMDet's interface: tools/dist_train.sh CONFIG PROCESSES [FLAGS], with NNODES, NODE_RANK, MASTER_ADDR and PORT.
set -eu
exec "${PYTHON:-python}" -m torch.distributed.run --nproc_per_node="$2" --nnodes="${NNODES:-1}" \
    --node_rank="${NODE_RANK:-0}" --master_addr="${MASTER_ADDR:-127.0.0.1}" --master_port="${PORT:-29500}" \
    "$(dirname "$0")/train.py" "$1" --launcher pytorch "${@:3}"
