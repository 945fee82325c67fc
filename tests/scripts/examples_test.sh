#!/usr/bin/env bash
# Runs the fine-tuning examples in miniature, with the program given as the argument.
set -euo pipefail
export LAPIDARY=$1
root=$(dirname "$(readlink -f "$0")")/../..
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# Pretraining takes chats too.
"$LAPIDARY" train --data "$root/examples/finetune/chats.jsonl" --arch "$root/tests/fixtures/gemma3" \
  --vocab-size 400 --steps 2 --out base --json
for script in "$root"/examples/finetune/*.sh; do
  "$script" base "$(basename "$script" .sh)" --steps 2 >>log 2>&1 || { cat log && exit 1; }
done
ls style/adapter/adapter_model.safetensors {style/merged,classify}/model.safetensors
for line in 'validation loss before' '^before ' '^after ' '^perplexity '; do
  grep -a "$line" log
done

rm style/adapter/tokenizer.json # As PEFT saves an adapter.
"$LAPIDARY" inspect --model style/adapter --data "$root/examples/finetune/chats.jsonl" --limit 0
printf 'one\n\ntwo\r\n/new\none\n' | "$LAPIDARY" chat --model style/adapter --max-tokens 5 \
  --json >replies
[[ $(wc -l <replies) == 4 && $(sed -n 1p replies) == "$(sed -n 4p replies)" ]]
[[ $(sed -n 2p replies) == '{"error":"the message is empty"}' ]]
