#pragma once

#include <cstdint>
#include <string_view>

// The syntaxes of calls that can be told from their text alone. Gemma's is in call_marks.h.
namespace lapidary {

enum class CallSyntax : uint8_t {
  kOther,  // As a rule JSON, which the template writes and which is read wherever it stands.
  // SmolLM3's:  <tool_call>\n{"name": "f", "arguments": {"a": "s"}}\n</tool_call>
  kJsonInTags,
  // Qwen3.5's: <tool_call>\n<function=f>\n<parameter=a>\ns\n</parameter>\n</function>\n</tool_call>
  kParameterTags,
  // LFM2's:  <|tool_call_start|>[f(a='s'), g()]<|tool_call_end|>
  kPython,
};

// Around each call of the two syntaxes that have tags.
inline constexpr std::string_view kCallOpen = "<tool_call>";
inline constexpr std::string_view kCallClose = "</tool_call>";
// Around all of a reply's calls in Python.
inline constexpr std::string_view kPythonCallsOpen = "<|tool_call_start|>";
inline constexpr std::string_view kPythonCallsClose = "<|tool_call_end|>";

}  // namespace lapidary
