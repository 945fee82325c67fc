#!/usr/bin/env bash
# Exports tiny models of each family with the program $1, and has llama.cpp run them.
set -euo pipefail
lapidary=$1
root=$(dirname "$(readlink -f "$0")")/../..
fixtures=$root/tests/fixtures
if [[ -z ${LAPIDARY_LLAMA_CPP:-} ]] && ! command -v llama-completion >/dev/null; then
  echo "skipped: llama.cpp is not on PATH; name the folder of its programs in LAPIDARY_LLAMA_CPP"
  exit 77
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
text=$scratch/text.txt
cp "$fixtures/chat/snippets.txt" "$text"

# check MODEL OPTION...
check() {
  echo "--- $1"
  python3 "$root/scripts/checks/check_gguf.py" "$scratch/$1" "$text" --lapidary "$lapidary" \
    --llama-cpp "${LAPIDARY_LLAMA_CPP:-}" "${@:2}"
}

# check_random NAME FIXTURE EDIT [TRAINING OPTION...]: the fixture's awkward config, edited by sed.
check_random() {
  mkdir "$scratch/$1-arch"
  sed -E -e 's/(hidden_size": )18/\164/; s/(final_logit_softcapping": )1.3/\18/' -e "$3" \
    "$fixtures/$2/config.json" >"$scratch/$1-arch/config.json"
  "$lapidary" train --data "$text" --arch "$scratch/$1-arch" --seq-len 256 --steps 1 \
    --val-fraction 0 --out "$scratch/$1" "${@:4}" >"$scratch/log" 2>&1 || { cat "$scratch/log" && exit 1; }
  check "$1" --randomize
}

# byte_level NAME EDIT: makes a tokenizer from the fixture's, with GPT-2's pattern unless edited.
byte_level() {
  mkdir "$scratch/$1"
  sed -e "$2" -e 's/"trim_offsets":true,"use_regex":false},"post/"trim_offsets":true,"use_regex":true},"post/' \
    "$fixtures/tokenizers/byte_level.json" >"$scratch/$1/tokenizer.json"
}
# after STEP USE_REGEX: the edit that puts a step before ByteLevel.
after() {
  printf 's#"pre_tokenizer":\\({[^}]*\\)false}#"pre_tokenizer":{"type":"Sequence","pretokenizers":[%s,\\1%s}]}#' "$1" "$2"
}
split() {
  local pattern="(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^@r@n@p{L}@p{N}]?@p{L}+|@p{N}$1| ?[^@s@p{L}@p{N}]+[@r@n]*|@s*[@r@n]+|@s+(?!@S)|@s+"
  # shellcheck disable=SC1003
  after '{"type":"Split","pattern":{"Regex":"'"${pattern//@/'\\\\'}"'"},"behavior":"Isolated"}' false
}
byte_level gpt2-words ''
byte_level digit-words "$(after '{"type":"Digits","individual_digits":true}' true)"
byte_level qwen-words "$(split '')"
byte_level llama3-words "$(split '{1,3}'); s/\"ignore_merges\":false/\"ignore_merges\":true/"

check_random gemma1 gemma1 ''
check_random gemma2 gemma2 's/(tie_word_embeddings": )false/\1true/'
check_random gemma3 gemma3 ''
check_random gemma4 gemma4 ''
check_random gemma4-larger gemma4-towers ''
check_random llama llama '' --tokenizer "$scratch/llama3-words"
check_random mistral gemma1 \
  's/"gemma"/"mistral", "sliding_window": 200/; s/Gemma/Mistral/; s/"gelu"/"silu"/' \
  --tokenizer "$scratch/digit-words"
check_random qwen2 qwen2 's/(head_dim": )6/\116/; s/(attention_heads": )6/\14/; s/(window": )5/\1200/' \
  --tokenizer "$scratch/qwen-words"
check_random qwen3 qwen3 '' --tokenizer "$scratch/gpt2-words"
check_random qwen3.5 qwen3.5 's/(linear_(key|value)_head_dim": )[57]/\116/; s/("head_dim": )6/\116/; s/(factor": )0.7/\10.5/' \
  --tokenizer "$scratch/qwen-words"
check_random lfm2 lfm2 's/(conv_bias": )true/\1false/; s/(head_dim": )6/\116/; s/(attention_heads": )6/\14/' \
  --tokenizer "$scratch/llama3-words"
check_random smollm3 smollm3 's/"no_rope_layers"/"unread"/' --tokenizer "$scratch/llama3-words"

# A model from scratch, with an adapter that learns one answer in the default chat template.
echo '{"prompt": "What cuts opal?", "completion": "The wheel does."}' >"$scratch/chat.jsonl"
{
  "$lapidary" train --data "$text" --arch nano --seq-len 256 --batch-size 1 --steps 30 \
    --val-fraction 0 --out "$scratch/base" &&
    "$lapidary" finetune --model "$scratch/base" --data "$scratch/chat.jsonl" --lora-rank 8 \
      --steps 80 --lr 0.003 --val-fraction 0 --out "$scratch/tuned"
} >"$scratch/log" 2>&1 || { cat "$scratch/log" && exit 1; }
check tuned --chat "What cuts opal?" --rounded f16 bf16 q8_0 q4_0

# A file that llama.cpp has quantized serves as a model.
"$lapidary" export --model "$scratch/base" --out "$scratch/base.gguf"
"${LAPIDARY_LLAMA_CPP:+$LAPIDARY_LLAMA_CPP/}llama-quantize" "$scratch/base.gguf" "$scratch/small.gguf" \
  Q4_K_M >"$scratch/log" 2>&1 || { cat "$scratch/log" && exit 1; }
check small.gguf
