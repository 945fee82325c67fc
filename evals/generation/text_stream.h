#pragma once

#include <span>
#include <string>
#include <string_view>

namespace lapidary {

// Turns tokens' bytes into text that can be shown as it comes. It holds back part of a character,
// and what may be the start of a stop string. Bytes that are not UTF-8 become U+FFFD.
class TextStream {
 public:
  // The strings, none of them empty, must outlive this.
  explicit TextStream(std::span<const std::string> stop_strings = {})
      : stop_strings_(stop_strings) {}

  // Each returns the new text that is now certain. A stop string ends the text, and is left out.
  std::string Append(std::string_view bytes);
  std::string Finish();

  bool stopped() const { return stopped_; }

 private:
  std::string Release(size_t bytes);

  std::span<const std::string> stop_strings_;
  std::string held_;
  bool stopped_ = false;
};

}  // namespace lapidary
