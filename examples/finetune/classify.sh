#!/usr/bin/env bash
# Fine-tunes every weight to sort support tickets from a spreadsheet, and sorts a new one.
# Usage: classify.sh MODEL OUT [FINETUNE OPTIONS]
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
lapidary=${LAPIDARY:-$here/../../scripts/run}
model=$1 out=$2
shift 2

data=(--data "$here/tickets.csv" --prompt-column ticket --response-column team)
"$lapidary" finetune --config "$here/full.toml" --model "$model" "${data[@]}" --out "$out" "$@"
"$lapidary" eval --model "$out" "${data[@]}"
echo "My parcel is late" | "$lapidary" chat --model "$out" --temperature 0 --max-tokens 10
