#include "backprop/formats/modelfile.h"

#include <algorithm>

#include "util/error.h"

namespace lapidary {
namespace {

// A Modelfile's own strings have no escapes.
bool CanQuote(std::string_view text) {
  return !text.empty() && std::ranges::none_of(text, [](char byte) {
    return static_cast<uint8_t>(byte) < ' ' || byte == '"';
  });
}

// Between triple quotes, which may span lines.
bool CanQuoteBlock(std::string_view text) {
  return !text.empty() && text.find(R"(""")") == std::string_view::npos && text.front() != '"' &&
         text.back() != '"' && std::ranges::none_of(text, [](char byte) {
           return static_cast<uint8_t>(byte) < ' ' && byte != '\n';
         });
}

}  // namespace

std::string Modelfile::Text() const {
  Require<UsageError>(CanQuote(gguf_name),
                      "--out must name a file, without quotes or control characters, so that a "
                      "Modelfile can refer to it");
  std::string text = Format("FROM \"./{}\"\n", gguf_name);
  if (go_template) text += Format("TEMPLATE \"\"\"{}\"\"\"\n", *go_template);
  if (CanQuoteBlock(system_prompt)) text += Format("SYSTEM \"\"\"{}\"\"\"\n", system_prompt);
  for (const std::string& stop : stop_strings) {
    if (CanQuote(stop)) text += Format("PARAMETER stop \"{}\"\n", stop);
  }
  for (const auto& [name, value] : parameters) text += Format("PARAMETER {} {}\n", name, value);
  return text;
}

}  // namespace lapidary
