#!/usr/bin/env bash
# Tunes a tiny model on chats with tools with the program $1, and has $2 serve its export: that is
# llama-server or ollama.
set -euo pipefail
lapidary=$1
name=$2
root=$(dirname "$(readlink -f "$0")")/../..
variable=LAPIDARY_LLAMA_CPP
[[ $name != ollama ]] || variable=LAPIDARY_OLLAMA
if ! server=$(command -v "${!variable:+${!variable}/}$name"); then
  echo "skipped: $name is not on PATH; name its folder in $variable"
  exit 77
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# tool NAME DESCRIPTION
tool() {
  printf '{"type": "function", "function": {"name": "%s", "description": "%s", "parameters": ' "$1" "$2"
  printf '{"type": "object", "properties": {"gem": {"type": "string"}}, "required": ["gem"]}}}'
}
say() { printf '{"role": "%s", "content": "%s"}' "$1" "$2"; }
call() {
  printf '{"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": '
  printf '{"name": "%s", "arguments": {"gem": "%s"}}}]}' "$1" "$2"
}
# chat MORE_KEYS MESSAGE...
chat() {
  local IFS=,
  echo "{$1\"messages\": [$(say system 'You are \"Gemma\", a cutter.'),${*:2}]}"
}
tools="\"tools\": [$(tool weigh 'In carats: one, two'), $(tool price 'In coins')], "
{
  chat '' "$(say user 'What cuts opal?')" "$(say assistant 'The wheel does.')"
  chat '' "$(say user 'And\t\t\t\t\t\tjade?\n\nSay.')" "$(say assistant 'Sand and time.')"
  chat "$tools" "$(say user 'Weigh it.')" "$(call weigh opal)"
  chat "$tools" "$(say user 'How much?')" "$(call price 'jade, \"raw\"')" "$(say tool 12)" \
    "$(say assistant 'Twelve coins.')"
} >"$scratch/chats.jsonl"

# The chats are longer than the base model's context.
{
  "$lapidary" train --data "$root/tests/fixtures/chat/snippets.txt" --arch nano --seq-len 64 \
    --batch-size 4 --steps 30 --val-fraction 0 --threads 1 --out "$scratch/base" &&
    "$lapidary" finetune --model "$scratch/base" --data "$scratch/chats.jsonl" --seq-len 512 \
      --batch-size 4 --steps 150 --lr 0.002 --val-fraction 0 --threads 1 --out "$scratch/tuned"
} >"$scratch/log" 2>&1 || { cat "$scratch/log" && exit 1; }
python3 -B "$root/scripts/checks/check_server.py" "$scratch/tuned" "$scratch/chats.jsonl" \
  --lapidary "$lapidary" "--$name" "$server"
