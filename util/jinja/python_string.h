#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "util/jinja/text.h"

// The operations of Python's str, on text that keeps its origins.
namespace lapidary::jinja {

void AppendCharacter(int32_t code_point, std::string& out);
bool IsPrintable(int32_t code_point);

// Where each character starts, then the size.
std::vector<size_t> CharacterOffsets(std::string_view text);

// As std::string_view::find, but in linear time.
size_t Find(std::string_view text, std::string_view part, size_t from = 0);

enum class Side : uint8_t { kLeft, kRight, kBoth };

// Without `characters`, these strip what Python counts as whitespace.
using CharacterSet = std::optional<std::string_view>;
std::string_view Strip(std::string_view text, Side side, CharacterSet characters = {});
Text Strip(const Text& text, Side side, CharacterSet characters = {});

// A negative limit is none. Without a separator, splits at runs of whitespace.
std::vector<Text> Split(const Text& text, std::optional<std::string_view> separator, int64_t limit);
std::vector<Text> SplitLines(const Text& text);
Text Replace(const Text& text, std::string_view from, const Text& to, int64_t limit);

// kTitle is str.title, where any uncased character ends a word. kTitleFilter is Jinja's own.
enum class Case : uint8_t { kLower, kUpper, kCapitalize, kTitle, kTitleFilter };
Text ChangeCase(const Text& text, Case wanted);

}  // namespace lapidary::jinja
