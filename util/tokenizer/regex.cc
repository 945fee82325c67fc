#include "util/tokenizer/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cstdint>
#include <limits>
#include <utility>

#include "util/error.h"

namespace lapidary {
namespace {

std::string Reason(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// One thread's memory for matching.
struct Scratch {
  // The default limit on steps is reached by a run of ten million spaces.
  Scratch() { pcre2_set_match_limit(context.get(), std::numeric_limits<uint32_t>::max()); }

  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context{
      pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

}  // namespace

Regex::Regex(std::string pattern, bool anchored) {
  // PCRE2's own \s also takes U+180E, which Unicode no longer counts as white space.
  for (const auto& [escape, property] :
       {std::pair{"\\s", "\\p{White_Space}"}, std::pair{"\\S", "\\P{White_Space}"}}) {
    for (size_t at = 0; (at = pattern.find(escape, at)) != std::string::npos;) {
      pattern.replace(at, 2, property);
    }
  }
  int error = 0;
  size_t offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                            PCRE2_UTF | PCRE2_UCP | (anchored ? PCRE2_ANCHORED : 0), &error,
                            &offset, nullptr),
              pcre2_code_free);
  if (!code_) Fail("cannot compile the pattern {}: {}", pattern, Reason(error));
  // Where this fails, matching is only slower.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

size_t Regex::MatchLength(std::string_view text) const {
  thread_local const Scratch scratch;
  const int result =
      pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0,
                  PCRE2_NO_UTF_CHECK, scratch.match.get(), scratch.context.get());
  if (result == PCRE2_ERROR_NOMATCH) return 0;
  if (result < 0) Fail("cannot split text into words: {}", Reason(result));
  return pcre2_get_ovector_pointer(scratch.match.get())[1];
}

std::optional<std::string_view> Regex::FindLast(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create_from_pattern(code_.get(), nullptr), pcre2_match_data_free);
  std::optional<std::string_view> found;
  for (size_t start = 0; start < text.size();) {
    const int groups = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                                   text.size(), start, PCRE2_NOTEMPTY, match.get(), nullptr);
    if (groups == PCRE2_ERROR_NOMATCH) break;
    if (groups < 0) Fail("cannot apply the pattern: {}", Reason(groups));
    const size_t* const ends = pcre2_get_ovector_pointer(match.get());
    size_t group = groups > 1 ? 1 : 0;
    while (ends[2 * group] == PCRE2_UNSET) ++group;
    found = text.substr(ends[2 * group], ends[2 * group + 1] - ends[2 * group]);
    start = ends[1];
  }
  return found;
}

}  // namespace lapidary
