#!/usr/bin/env bash
# Trains tiny models with the program given as the argument, and has transformers check them.
set -euo pipefail
lapidary=$1
root=$(dirname "$(readlink -f "$0")")/../..
python=${LAPIDARY_PYTHON:-python3}
if ! "$python" -c 'import torch, transformers' 2>/dev/null; then
  echo "skipped: $python lacks torch or transformers; name another in LAPIDARY_PYTHON"
  exit 77
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cat "$root"/ops/*.h >"$scratch/train.txt"
{
  cat "$root/util/matrix.h"
  printf ' Unseen:\ttabs,   runs of spaces, 12345, naïve, 日本語, 🙂, <bos> and <end_of_turn>.\n\n'
} >"$scratch/check.txt"
# The fixtures' configs cover each family as lapidary writes it. After only a few steps, a greedy
# continuation would repeat one token and prove little.
for arch in nano "$root"/tests/fixtures/gemma{1,2,3}; do
  model=$scratch/$(basename "$arch")
  "$lapidary" train --data "$scratch/train.txt" --out "$model" --arch "$arch" --steps 100
  "$python" "$root/scripts/checks/check_transformers.py" "$model" "$scratch/check.txt" \
    --lapidary "$lapidary"
done
