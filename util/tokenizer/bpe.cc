#include "util/tokenizer/bpe.h"

#include "util/error.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

bool OccursInUtf8(int byte) { return byte != 0xC0 && byte != 0xC1 && byte < 0xF5; }

void AddByteLevelTokens(const Vocabulary& vocabulary, bool ignore_merges, std::string_view source,
                        Bpe& bpe) {
  for (int32_t id = 0; id < std::ssize(vocabulary.tokens); ++id) {
    const Token& token = vocabulary.tokens[id];
    const std::optional<std::string> bytes = ByteLevelBytes(token.spelling);
    if (token.is_extra || !bytes) continue;
    if (bytes->size() == 1) {
      Require(!token.is_control, "{}: the special token {} is also a byte, which is not supported",
              source, token.spelling);
      bpe.id_of_byte[static_cast<uint8_t>(bytes->front())] = id;
    }
    if (ignore_merges && !token.is_control) bpe.id_of_word[*bytes] = id;
  }
  for (int byte = 0; byte < 256; ++byte) {
    Require(bpe.id_of_byte[byte] >= 0 || vocabulary.unknown_id < 0 || !OccursInUtf8(byte),
            "{} would encode the byte 0x{:02X} as its unk_token, which is not supported", source,
            byte);
  }
}

void AddByteFallbackTokens(const Vocabulary& vocabulary, std::string_view source, Bpe& bpe) {
  for (int32_t id = 0; id < std::ssize(vocabulary.tokens); ++id) {
    const Token& token = vocabulary.tokens[id];
    if (token.is_extra || token.is_control || token.spelling.empty()) continue;
    if (const auto byte = FallbackByte(token.spelling)) bpe.id_of_byte[*byte] = id;
    const Character first = FirstCharacter(token.spelling);
    if (first.bytes == token.spelling.size()) bpe.id_of_character[first.code_point] = id;
  }
  for (int byte = 0; byte < 256; ++byte) {
    // Gemma 1 and 2 have a tab in the place of <0x09>.
    Require(bpe.id_of_byte[byte] >= 0 || (byte < 0x80 && bpe.id_of_character.contains(byte)),
            "{} has no token <0x{:02X}>, so it cannot encode all text", source, byte);
  }
  for (const auto& [left_id, right_id, merged] : vocabulary.merges) {
    const std::string& left = vocabulary.tokens[left_id].spelling;
    const std::string& right = vocabulary.tokens[right_id].spelling;
    Require(!FallbackByte(left) && !FallbackByte(right),
            "{}: merges of byte tokens are not supported", source);
    if (left.empty() || right.empty()) continue;
    bpe.joined.Add(LastCharacter(left).code_point, FirstCharacter(right).code_point);
  }
}

}  // namespace

Bpe::Bpe(const Vocabulary& vocabulary, const Pipeline& pipeline, std::string_view source)
    : byte_level(pipeline.byte_level), merges(vocabulary.merges.size()) {
  id_of_byte.fill(-1);
  if (byte_level) {
    AddByteLevelTokens(vocabulary, pipeline.ignore_merges, source, *this);
  } else {
    AddByteFallbackTokens(vocabulary, source, *this);
  }
  for (const auto& [left, right, merged] : vocabulary.merges) {
    if (vocabulary.tokens[merged].is_control) continue;
    merges.Set(left, right, static_cast<int32_t>(id_of_rank.size()));
    id_of_rank.push_back(merged);
  }
}

}  // namespace lapidary
