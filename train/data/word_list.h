#pragma once

#include <string>
#include <string_view>

namespace lapidary {

// `list` has each word between spaces.
inline bool IsAmong(std::string_view word, std::string_view list) {
  return !word.empty() && list.find(' ' + std::string(word) + ' ') != std::string_view::npos;
}

}  // namespace lapidary
