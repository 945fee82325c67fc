#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace lapidary::jinja {

// Where bytes came from: the template, or a part of its input, which the caller numbers from 0.
using Origin = int32_t;
inline constexpr Origin kFromTemplate = -1;

struct Span {
  size_t begin;
  size_t end;  // Equal to `begin` for the mark that an empty string leaves.
  Origin origin;

  bool operator==(const Span&) const = default;
};

// A UTF-8 string that knows the origin of each byte.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = kFromTemplate) { Append(bytes, origin); }

  std::string_view view() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  // In order and disjoint. What they leave out is the template's.
  const std::vector<Span>& spans() const { return spans_; }

  Text& Append(std::string_view bytes, Origin origin = kFromTemplate);
  Text& Append(const Text& other);

  // Bytes [begin, end). An empty slice keeps marks of the spans that it touches.
  Text Slice(size_t begin, size_t end) const;
  // The same, but every span that is cut away leaves a mark.
  Text Trimmed(size_t begin, size_t end) const;

  // Replaces each character with what `write` appends, which inherits its origin.
  using Writer = std::function<void(int32_t code_point, size_t offset, std::string& out)>;
  Text Rewritten(const Writer& write) const;

 private:
  void AddSpan(const Span& span);

  std::string bytes_;
  std::vector<Span> spans_;
};

}  // namespace lapidary::jinja
