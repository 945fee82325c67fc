#!/usr/bin/env bash
# Runs every command of the program $1, which has an emulated GPU, on working and broken machines.
set -euo pipefail
program=$1
fixtures=$(dirname "$(readlink -f "$0")")/../../fixtures
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# expect STATUS PATTERN ARGUMENTS...
expect() {
  local status=0 output
  output=$("$program" "${@:3}" 2>&1) || status=$?
  if ((status != $1)) || ! grep -qaE -- "$2" <<<"$output"; then
    printf 'expected status %s and /%s/ from: %s\ngot %s:\n%s\n' "$1" "$2" "${*:3}" "$status" "$output"
    exit 1
  fi
}

seq 100 >text.txt
mkdir arch
sed 's/"head_dim": [0-9]*/"head_dim": 64/' "$fixtures/gemma3/config.json" >arch/config.json
train=(train --data text.txt --arch arch --seq-len 16 --steps 2 --json)

expect 0 'device .*sm90.*, bf16' "${train[@]}" --out run
expect 0 'bits per byte' eval --model run --data text.txt --device cuda
expect 0 'token_ids' generate --model run --max-tokens 3 --json --device cuda
expect 0 'All gradients agree' gradcheck --arch arch --device cuda
expect 0 'All gradients agree' gradcheck --arch arch --device cuda --label-type one --lora-rank 2
expect 0 'Attention local backward +2 ' bench --arch arch --batch-size 1 --seq-len 16 --steps 1 \
  --profile --device cuda
expect 0 '2 of 2 steps are done' "${train[@]}" --out run --device cpu
printf '{"prompt": "1 2 3 4 5 6 7 %s", "completion": "9"}\n' 1 2 3 >pairs.jsonl
expect 0 'device .*sm90.*, bf16' finetune --model run --data pairs.jsonl --seq-len 64 --steps 1 \
  --lora-rank 8 --out tuned
expect 0 'with the rows of' finetune --model run --data pairs.jsonl --seq-len 64 --steps 1 \
  --lora-rank 8 --add-tokens '4 5' --out grown --device cuda
expect 0 'saved the model' export --model grown --out grown-merged --device cuda
expect 0 'saved the model' export --model tuned --out merged --device cuda

LAPIDARY_EMULATED_GPU=wrong-mma expect 1 'computes a small test model wrongly' "${train[@]}" --out bad
[[ ! -e bad ]]

LAPIDARY_EMULATED_GPU=no-driver expect 0 'device +CPU' "${train[@]}" --out no-driver
LAPIDARY_EMULATED_GPU=no-driver expect 1 'device cuda: .*driver' "${train[@]}" --out bad --device cuda
LAPIDARY_EMULATED_GPU=no-gpu expect 1 'device cuda: .*GPU' "${train[@]}" --out bad --device cuda
LAPIDARY_EMULATED_GPU=sm70 expect 0 'using the CPU.*sm70.*too old' "${train[@]}" --out old
LAPIDARY_EMULATED_GPU=broken:AdamW expect 1 "optimizer's update of .* wrong" "${train[@]}" --out stopped
[[ ! -e stopped/metrics.jsonl ]]

# A T4, and what a build for HIP runs on.
for machine in sm75 gfx90a; do
  export LAPIDARY_EMULATED_GPU=$machine
  expect 0 'device .*(sm75|HIP).*, fp32' "${train[@]}" --out $machine
  expect 0 'token_ids' generate --model $machine --max-tokens 3 --json --device cuda
  expect 0 'device .*(sm75|HIP).*, fp32' finetune --model $machine --data pairs.jsonl --seq-len 64 \
    --steps 1 --lora-rank 8 --out $machine-tuned
done
