#!/usr/bin/env bash
# JSON-RPC over HTTP, with nothing but curl: muster run -n 3 examples/curl.sh
set -euo pipefail

call() {
  curl --silent --show-error --unix-socket "$MUSTER_SOCKET.http" http://localhost/ \
    --data "{\"jsonrpc\": \"2.0\", \"id\": 1, \"method\": \"$1\", \"params\": $2}"
}

rank=$(muster role rank)
call allreduce "{\"value\": {\"ranks\": 1, \"sum\": $rank}}"
call allgather "{\"value\": \"hello from $rank\"}"
