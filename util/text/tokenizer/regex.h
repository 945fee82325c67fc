#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace lapidary {

// A pattern over Unicode text, in which \s means what it does in `tokenizers`. Thread-safe.
class Regex {
 public:
  explicit Regex(std::string pattern);

  // How many bytes match at the start of `text`, which must be valid UTF-8; 0 if none do.
  size_t MatchLength(std::string_view text) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace lapidary
