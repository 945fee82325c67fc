#!/usr/bin/env bash
# Trains tiny models with the program given as the argument, and has transformers and PEFT check them.
set -euo pipefail
lapidary=$1
root=$(dirname "$(readlink -f "$0")")/../..
python=${LAPIDARY_PYTHON:-python3}
if ! "$python" -c 'import importlib.util as u, sys
sys.exit(not all(map(u.find_spec, ["torch", "transformers", "peft"])))' 2>/dev/null; then
  echo "skipped: $python lacks torch, transformers or peft; name another in LAPIDARY_PYTHON"
  exit 77
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export OMP_NUM_THREADS=1 # PyTorch's threads spin, which only wastes the other tests' cores.

cat "$root"/ops/*.h >"$scratch/train.txt"
{
  cat "$root/util/matrix.h"
  printf ' Unseen:\ttabs,   runs of spaces, 12345, naïve, 日本語, 🙂, <bos> and <end_of_turn>.\n\n'
} >"$scratch/check.txt"
# The fixtures' configs cover each family as lapidary writes it. After only a few steps, a greedy
# continuation would repeat one token and prove little.
for arch in nano "$root"/tests/fixtures/{gemma{1,2,3,4},lfm2,smollm3} nano-qwen3.5; do
  models+=("$scratch/$(basename "$arch")")
  "$lapidary" train --data "$scratch/train.txt" --out "${models[-1]}" --arch "$arch" --steps 100 \
    --vocab-size 1024
done
"$python" "$root/scripts/checks/check_transformers.py" "${models[@]}" "$scratch/check.txt" \
  --lapidary "$lapidary"

# lapidary goes on from an adapter that PEFT drew, and PEFT loads the result. The records have no
# control tokens, since lapidary would also train the rows of those that look untrained.
for first in $(seq 300 25 875); do
  printf '{"input_ids": [%s]}\n' "$(seq -s , "$first" 3 $((first + 60)))"
done >"$scratch/ids.jsonl"
"$python" "$root/scripts/checks/check_finetuning.py" "$scratch/nano" "$scratch/ids.jsonl" \
  --records 24 --lapidary "$lapidary"

# Each kind of classifier, as an adapter or a whole model.
{
  echo text,one,several,number
  for row in $(seq 40); do echo "int x = $row,$((row % 3)),\"$((row % 2)),$((row % 5))\",$row.5"; done
} >"$scratch/rows.csv"
printf '%s\n' 'int x = 7' 'A longer text, so that the others are padded' 'naïve' >"$scratch/texts.txt"
classify() {
  local model=$1 column=$2
  shift 2
  "$lapidary" finetune --model "$scratch/$model" --data "$scratch/rows.csv" --label-column "$column" \
    --steps 10 --batch-size 8 --val-fraction 0 --out "$scratch/$column" "$@"
  "$python" "$root/scripts/checks/check_classifier.py" "$scratch/$column" "$scratch/texts.txt" \
    --lapidary "$lapidary"
}
classify nano one --lora-rank 4
classify gemma2 several --label-separator ,
classify gemma1 number
