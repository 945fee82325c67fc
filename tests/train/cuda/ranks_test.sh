#!/usr/bin/env bash
# Trains with the program $1 on two emulated GPUs, under the mpirun $2.
set -euo pipefail
(($# == 2)) || { echo "skipped: this build lacks MPI or NCCL's header" && exit 77; }
program=$1
mpirun=$2
tests=$(dirname "$(readlink -f "$0")")/../..
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export TMPDIR=$work LAPIDARY_EMULATED_GPU=two-gpus
seq 100 >text.txt

fail() { echo "$1" && cat log && exit 1; }

# train RANKS ARGUMENT...
train() {
  "$tests/support/mpirun.sh" "$mpirun" -n "$1" "$program" train --device cuda --data text.txt \
    --arch "$tests/fixtures/gemma3" --seq-len 8 --batch-size 3 --steps 4 --val-fraction 0 --json \
    "${@:2}" >log 2>&1
}

losses() { grep -o '"loss": *[0-9.]*' "$1/metrics.jsonl" | cut -d : -f 2; }

echo "Two ranks give one rank's losses."
train 1 --dtype fp32 --out one || fail "one rank failed"
train 2 --dtype fp32 --out two || fail "two ranks failed"
paste <(losses one) <(losses two) >log
awk '($2 / $1 - 1) ^ 2 < 1e-5 ^ 2 { ++agree } END { exit agree != 4 }' log ||
  fail "the losses differ"

echo "In bf16, where the master weights are sharded, a resumed run ends in the same bits."
train 2 --dtype bf16 --save-every 2 --out run || fail "bf16 failed"
mv run/model.safetensors expected
rm run/checkpoints/step-00000004.safetensors
train 2 --dtype bf16 --save-every 2 --out run || fail "resuming failed"
grep -q "2 of 4 steps are done" log || fail "it did not resume"
cmp expected run/model.safetensors

echo "Two ranks on one GPU are told what to do."
if LAPIDARY_EMULATED_GPU='' train 2 --out shared; then fail "they shared a GPU"; fi
grep -q "Two ranks cannot share a GPU" log || fail "the remedy is missing"

echo "A wrong sum across ranks stops the run before its first step."
if LAPIDARY_EMULATED_GPU=broken:nccl train 2 --out broken; then fail "it trained"; fi
grep -q "gets a sum across ranks wrong" log || fail "the cause is missing"
