#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace lapidary {

// A pattern over Unicode text, in which \s means what it does in `tokenizers`. Thread-safe.
class Regex {
 public:
  // An anchored one is for MatchLength, and any other for FindLast.
  explicit Regex(std::string pattern, bool anchored = true);

  // How many bytes match at the start of `text`, which must be valid UTF-8; 0 if none do.
  size_t MatchLength(std::string_view text) const;
  // The last match in valid UTF-8, or of that match, the first group that took part.
  std::optional<std::string_view> FindLast(std::string_view text) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace lapidary
