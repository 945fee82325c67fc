#!/usr/bin/env bash
# Teaches a model the style of some chats with LoRA, merges the adapter, and asks a question.
# Usage: style.sh MODEL OUT [FINETUNE OPTIONS]
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
lapidary=${LAPIDARY:-$here/../../scripts/run}
model=$1 out=$2
shift 2

"$lapidary" inspect --model "$model" --data "$here/chats.jsonl" --limit 1
"$lapidary" finetune --config "$here/lora.toml" --model "$model" --data "$here/chats.jsonl" \
  --out "$out/adapter" "$@"
"$lapidary" export --model "$out/adapter" --format hf --out "$out/merged"
echo "What is a geode?" | "$lapidary" chat --model "$out/merged" --temperature 0 --max-tokens 40
