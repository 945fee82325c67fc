#include "evals/generation/text_stream.h"

#include <algorithm>
#include <bit>

#include "util/utf8.h"

namespace lapidary {

std::string TextStream::Append(std::string_view bytes) {
  if (stopped_) return "";
  held_ += bytes;
  if (held_.empty()) return "";
  size_t end = std::string::npos;
  for (const std::string& stop : stop_strings_) end = std::min(end, held_.find(stop));
  if (end != std::string::npos) {
    stopped_ = true;
    held_.resize(end);
    return Finish();
  }
  // A character's first byte has a leading one for each of its bytes.
  const size_t last = CharacterStart(held_, held_.size() - 1);
  end = last + std::countl_one(static_cast<uint8_t>(held_[last])) > held_.size() ? last
                                                                                 : held_.size();
  for (const std::string& stop : stop_strings_) {
    for (size_t at = held_.size() - std::min(held_.size(), stop.size()); at < end; ++at) {
      if (stop.starts_with(std::string_view(held_).substr(at))) end = at;
    }
  }
  return Release(end);
}

std::string TextStream::Finish() { return Release(held_.size()); }

std::string TextStream::Release(size_t bytes) {
  std::string text;
  for (std::string_view rest(held_.data(), bytes); !rest.empty();) {
    const Character character = FirstCharacter(rest);
    text += character.code_point < 0 ? "\uFFFD" : rest.substr(0, character.bytes);
    rest.remove_prefix(character.bytes);
  }
  held_.erase(0, bytes);
  return text;
}

}  // namespace lapidary
