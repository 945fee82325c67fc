#include "util/io/json.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "util/error.h"
#include "util/io/file.h"

namespace lapidary {
namespace {

// Copying and printing a value recurse, so its depth must be bounded.
constexpr int kMaxDepth = 128;

[[noreturn]] void FailToParse(const Json::exception& error, std::string_view source) {
  // Drops the library's "[json.exception...] " tag, and its echo of the input, which is unbounded.
  std::string_view reason = error.what();
  reason.remove_prefix(reason.find("] ") + 2);
  const size_t echo = std::min(reason.find("; last read"), reason.find(" parsing '"));
  Fail("{} is not valid JSON: {}", source, reason.substr(0, echo));
}

[[noreturn]] void FailOnDepth(std::string_view source) {
  Fail("{} nests more than {} levels deep", source, kMaxDepth);
}

// The library's own builder has no limits, and copies an ordered object's values whenever the
// object grows. This one makes each object once its size is known.
class OrderedBuilder : public OrderedJson::json_sax_t {
 public:
  explicit OrderedBuilder(std::string_view source) : source_(source) {}

  OrderedJson Finish() && { return std::move(open_.front().values.front()); }

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override { return Add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return Add(value); }
  bool string(std::string& value) override { return Add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }  // Text has none.
  bool start_object(size_t /*size*/) override { return Open(); }
  bool start_array(size_t /*size*/) override { return Open(); }
  bool end_array() override { return Add(Close().values); }

  bool key(std::string& name) override {
    Require(open_.back().keys.size() < kMaxOrderedKeys,
            "{} has an object with more keys than the limit of {}", source_, kMaxOrderedKeys);
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_object() override {
    Container members = Close();
    OrderedJson::object_t object;
    object.reserve(members.keys.size());
    for (size_t index = 0; index < members.keys.size(); ++index) {
      object[members.keys[index]] = std::move(members.values[index]);
    }
    return Add(std::move(object));
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    FailToParse(error, source_);
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    OrderedJson::array_t values;
  };

  bool Add(OrderedJson value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool Open() {
    if (open_.size() > kMaxDepth) FailOnDepth(source_);
    open_.emplace_back();
    return true;
  }

  Container Close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  std::string_view source_;
  std::vector<Container> open_{1};  // The first receives the whole value.
};

// Before parsing, which would build all the levels first. With a callback to check the depth, it
// would take time quadratic in the number of objects.
void CheckDepth(std::string_view text, std::string_view source) {
  int depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size() && depth >= 0; ++at) {
    const char byte = text[at];
    if (byte == '"') {
      in_string = !in_string;
    } else if (in_string) {
      at += byte == '\\' ? 1 : 0;
    } else if (byte == '[' || byte == '{') {
      if (++depth > kMaxDepth) FailOnDepth(source);
    } else if (byte == ']' || byte == '}') {
      --depth;
    }
  }
}

// Python's json module writes these bare, though JSON has no such numbers.
std::string WithoutPythonNumbers(std::string_view text) {
  constexpr auto kSpellings = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"NaN", "null"}, {"Infinity", R"("Infinity")"}, {"-Infinity", R"("-Infinity")"}});
  std::string json;
  bool in_string = false;
  while (!text.empty()) {
    const auto starts = [&](const auto& spelling) { return text.starts_with(spelling.first); };
    const auto found = in_string ? kSpellings.end() : std::ranges::find_if(kSpellings, starts);
    if (found != kSpellings.end()) {
      json += found->second;
      text.remove_prefix(found->first.size());
      continue;
    }
    if (text.front() == '"') in_string = !in_string;
    const std::string_view copied = text.substr(0, text.front() == '\\' ? 2 : 1);
    json += copied;
    text.remove_prefix(copied.size());
  }
  return json;
}

}  // namespace

Json ParseJson(std::string_view text, std::string_view source) {
  constexpr int64_t kMaxBytes = 256'000'000;  // Several times the largest tokenizer.json.
  Require(std::ssize(text) <= kMaxBytes, "{} has {}, but the limit is {}", source,
          FormatBytes(std::ssize(text)), FormatBytes(kMaxBytes));
  CheckDepth(text, source);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    FailToParse(error, source);
  }
}

OrderedJson ParseOrderedJson(std::string_view text, std::string_view source) {
  OrderedBuilder builder(source);
  std::string standard;
  if (text.find("NaN") != std::string_view::npos || text.find("Infinity") != std::string_view::npos)
    text = standard = WithoutPythonNumbers(text);
  OrderedJson::sax_parse(text, &builder);
  return std::move(builder).Finish();
}

Json ReadJsonFile(const std::filesystem::path& path) {
  return ParseJson(MappedFile(path).text(), path.string());
}

void WriteJsonFile(const std::filesystem::path& path, const Json& value) {
  WriteFileAtomically(path, value.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
}

std::string ToJsonLine(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string Excerpt(const Json& value) {
  constexpr size_t kMaxLength = 80;
  const std::string text = value.dump(-1, ' ', true, Json::error_handler_t::replace);
  return text.size() <= kMaxLength ? text : text.substr(0, kMaxLength) + "...";
}

std::string SpacedJson(const OrderedJson& value) {
  std::string text;
  bool is_in_string = false;
  bool is_escaped = false;
  for (const char byte : value.dump()) {
    text += byte;
    if (byte == '"' && !is_escaped) is_in_string = !is_in_string;
    is_escaped = byte == '\\' && !is_escaped;
    if (!is_in_string && (byte == ',' || byte == ':')) text += ' ';
  }
  return text;
}

}  // namespace lapidary
