#!/usr/bin/env bash
# Downloads a real model, if LAPIDARY_DOWNLOADS is set, and checks the program $1 on it.
set -euo pipefail
lapidary=$1
chats=$(dirname "$(readlink -f "$0")")/../../examples/finetune/chats.jsonl
model=HuggingFaceTB/SmolLM2-135M-Instruct
skip() { echo "skipped: $*" && exit 77; }
[[ -n ${LAPIDARY_DOWNLOADS:-} ]] || skip "set LAPIDARY_DOWNLOADS=1 to fetch $model (270 MB)"
status=0
"$lapidary" inspect --model "$model" --data "$chats" --limit 0 || status=$?
if ((status != 0)); then
  # The fault is ours, unless it was an orderly error and curl cannot get the model either.
  ((status == 1)) && command -v curl >/dev/null || exit 1
  curl --head --location --fail --silent --show-error --max-time 60 --output /dev/null \
    "${HF_ENDPOINT:-https://huggingface.co}/$model/resolve/main/model.safetensors" ||
    skip "the hub is unreachable"
  exit 1
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# What transformers 5.17 computes in fp32, as scripts/checks/check_finetuning.py prints it.
expected=4.511190
"$lapidary" eval --model "$model" --data "$chats" --dtype fp32 --json | tee /dev/stderr |
  sed 's/.*"loss":\([^,}]*\).*/\1/' | awk -v expected=$expected '{ exit !(($1 - expected) ^ 2 < 1e-8) }'

"$lapidary" finetune --model "$model" --data "$chats" --lora-rank 16 --epochs 2 --batch-size 2 \
  --dtype fp32 --out "$scratch/tuned"
echo "What is a geode?" | "$lapidary" chat --model "$scratch/tuned" --temperature 0 --max-tokens 40 --json |
  tee /dev/stderr | grep -q '"text":"Short version: .*,2]}$'
