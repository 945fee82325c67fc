#include "evals/constraints/scalar_rules.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

namespace lapidary {
namespace {

constexpr int64_t kFractionDigits = 20;
constexpr double kSmallestFraction = 1e-20;
constexpr double kLargestFraction = 0x1p53;  // Up to here, a double holds every integer.

RuleId DigitsRule(Grammar& grammar, int64_t min, int64_t max) {
  return grammar.Repeat(grammar.Range('0', '9'), min, max);
}

RuleId FractionRule(Grammar& grammar, int64_t digits) {
  if (digits == 0) return grammar.Sequence({});
  return grammar.Optional(grammar.Sequence({grammar.Literal("."), DigitsRule(grammar, 1, digits)}));
}

// Decimals from `low` to `high`. Both have `whole` digits and then as many of a fraction.
struct DecimalSpan {
  // The digits from `at` on, given whether those before are the same as each bound's.
  RuleId From(size_t at, bool is_low, bool is_high) const {
    const auto left = static_cast<int64_t>(low.size() - at);
    if (!is_low && !is_high) {
      if (at > whole) return DigitsRule(grammar, 0, left);
      const auto before_point = static_cast<int64_t>(whole - at);
      return grammar.Sequence({DigitsRule(grammar, before_point, before_point),
                               FractionRule(grammar, left - before_point)});
    }
    if (left == 0) return grammar.Sequence({});
    const bool low_is_met = !is_low || low.find_first_not_of('0', at) == std::string::npos;
    RuleId digits = grammar.Choice();
    const auto add = [&](int from, int to, bool stays_low, bool stays_high) {
      if (from > to) return;
      grammar.AddToChoice(
          digits, grammar.Sequence({grammar.Range(from, to), From(at + 1, stays_low, stays_high)}));
    };
    const int first = low_is_met ? '0' - 1 : low[at];
    const int last = is_high ? high[at] : '9' + 1;
    if (!low_is_met) add(first, first, true, first == last);
    add(first + 1, last - 1, false, false);
    if (is_high && first != last) add(last, last, false, true);
    if (at == whole) digits = grammar.Sequence({grammar.Literal("."), digits});
    return at >= whole && low_is_met ? grammar.Optional(digits) : digits;
  }

  Grammar& grammar;
  std::string low;
  std::string high;
  size_t whole;
};

// The digits before and after the point: of a fraction, the fewest that read back as it.
std::pair<std::string, std::string> DecimalDigits(long double value, bool is_integer) {
  if (is_integer) return {std::to_string(static_cast<int64_t>(value)), ""};
  std::array<char, 400> buffer{};
  const std::string text(
      buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(),
                                   std::abs(static_cast<double>(value)), std::chars_format::fixed)
                         .ptr);
  const size_t point = std::min(text.find('.'), text.size());
  return {text.substr(0, point), text.substr(std::min(point + 1, text.size()))};
}

// Without a sign or an exponent. `min` is not negative.
RuleId MagnitudeRule(Grammar& grammar, bool is_integer, long double min, long double max) {
  const RuleId choice = grammar.Choice();
  if (min > max) return choice;
  auto [low, low_fraction] = DecimalDigits(min, is_integer);
  auto [high, high_fraction] = DecimalDigits(max, is_integer);
  const auto places = std::max<size_t>(
      {is_integer ? 0 : size_t{kFractionDigits}, low_fraction.size(), high_fraction.size()});
  low_fraction.resize(places, '0');
  high_fraction.resize(places, '0');
  for (size_t whole = low.size(); whole <= high.size(); ++whole) {
    const std::string first =
        whole == low.size() ? low + low_fraction : '1' + std::string(whole + places - 1, '0');
    const std::string last = high + high_fraction;
    grammar.AddToChoice(
        choice, DecimalSpan{grammar, first, last, whole}.From(0, true, whole == high.size()));
  }
  return choice;
}

// The nearest value that is allowed. `inward` is 1 for a minimum and -1 for a maximum.
long double Inclusive(std::optional<NumberBound> bound, bool is_integer, int inward) {
  const long double largest = is_integer ? static_cast<long double>(INT64_MAX) : kLargestFraction;
  if (!bound || bound->value * inward < -largest) return -largest * inward;
  const auto [value, is_exclusive] = *bound;
  if (is_integer)
    return inward * (is_exclusive ? std::floor(value * inward) + 1 : std::ceil(value * inward));
  if (!is_exclusive) return value;
  if (value == 0) return kSmallestFraction * inward;
  return std::nextafter(static_cast<double>(value), HUGE_VAL * inward);
}

// Each '#' is a digit, each 'x' a hexadecimal one, and "[a-b]" a range. '|' parts alternatives.
RuleId ShapeRule(Grammar& grammar, std::string_view shape) {
  const RuleId choice = grammar.Choice();
  const RuleId digit = grammar.Range('0', '9');
  const RuleId hex = grammar.Choice({digit, grammar.Range('a', 'f'), grammar.Range('A', 'F')});
  std::vector<RuleId> parts;
  for (size_t at = 0; at <= shape.size(); ++at) {
    if (at == shape.size() || shape[at] == '|') {
      grammar.AddToChoice(choice, grammar.Sequence(std::exchange(parts, {})));
    } else if (shape[at] == '[') {
      parts.push_back(
          grammar.Range(static_cast<uint8_t>(shape[at + 1]), static_cast<uint8_t>(shape[at + 3])));
      at += 4;
    } else if (shape[at] == '#' || shape[at] == 'x') {
      parts.push_back(shape[at] == '#' ? digit : hex);
    } else {
      parts.push_back(grammar.Literal(shape.substr(at, 1)));
    }
  }
  return choice;
}

RuleId DateRule(Grammar& grammar) {
  const auto shape = [&](std::string_view text) { return ShapeRule(grammar, text); };
  const RuleId days =
      grammar.Choice({grammar.Sequence({shape("0[1-9]-|1[0-2]-"), shape("0[1-9]|1#|2[0-8]")}),
                      grammar.Sequence({shape("01-|0[3-9]-|1[0-2]-"), shape("29|30")}),
                      shape("01-31|03-31|05-31|07-31|08-31|10-31|12-31")});
  const RuleId fourth = grammar.Choice();
  for (int number = 4; number < 100; number += 4)
    grammar.AddToChoice(fourth, grammar.Literal(std::to_string(100 + number).substr(1)));
  const RuleId leap_year = grammar.Choice(
      {grammar.Sequence({shape("[1-9]#"), fourth}), grammar.Sequence({fourth, shape("00")})});
  return grammar.Choice({grammar.Sequence({shape("[1-9]###-"), days}),
                         grammar.Sequence({leap_year, grammar.Literal("-02-29")})});
}

RuleId TimeRule(Grammar& grammar) {
  const RuleId minutes = ShapeRule(grammar, "[0-1]#:[0-5]#|2[0-3]:[0-5]#");
  const RuleId offset = grammar.Sequence({grammar.AnyOf("+-"), minutes});
  return grammar.Sequence({minutes, ShapeRule(grammar, ":[0-5]#"), FractionRule(grammar, 6),
                           grammar.Choice({grammar.Literal("Z"), offset})});
}

// A choice that has no control character but the tab and the line break.
RuleId CharacterOtherThan(Grammar& grammar, const Symbols& excluded) {
  // Unicode's table of well-formed UTF-8.
  const RuleId character = ShapeRule(grammar,
                                     "[\xC2-\xDF][\x80-\xBF]|"
                                     "\xE0[\xA0-\xBF][\x80-\xBF]|"
                                     "[\xE1-\xEC][\x80-\xBF][\x80-\xBF]|"
                                     "\xED[\x80-\x9F][\x80-\xBF]|"
                                     "[\xEE-\xEF][\x80-\xBF][\x80-\xBF]|"
                                     "\xF0[\x90-\xBF][\x80-\xBF][\x80-\xBF]|"
                                     "[\xF1-\xF3][\x80-\xBF][\x80-\xBF][\x80-\xBF]|"
                                     "\xF4[\x80-\x8F][\x80-\xBF][\x80-\xBF]");
  char32_t first = '\t';
  for (char32_t byte = first; byte <= 0x80; ++byte) {
    const bool is_control = byte > '\n' && byte < ' ';
    if (byte != 0x80 && !is_control && excluded.find(byte) == Symbols::npos) continue;
    if (first < byte) grammar.AddToChoice(character, grammar.Range(first, byte - 1));
    first = byte + 1;
  }
  return character;
}

}  // namespace

RuleId NumberRule(Grammar& grammar, bool is_integer, std::optional<NumberBound> min,
                  std::optional<NumberBound> max) {
  const RuleId minus = grammar.Literal("-");
  if (!min && !max) {
    const RuleId positive = grammar.Sequence({grammar.Range('1', '9'), DigitsRule(grammar, 0, 17)});
    const RuleId whole = grammar.Sequence(
        {grammar.Optional(minus), grammar.Choice({grammar.Literal("0"), positive})});
    if (is_integer) return whole;
    const RuleId exponent = grammar.Sequence(
        {grammar.AnyOf("eE"), grammar.Optional(grammar.AnyOf("+-")), DigitsRule(grammar, 1, 2)});
    return grammar.Sequence(
        {whole, FractionRule(grammar, kFractionDigits), grammar.Optional(exponent)});
  }
  const long double low = Inclusive(min, is_integer, 1);
  const long double high = Inclusive(max, is_integer, -1);
  const long double smallest = is_integer ? 1 : kSmallestFraction;
  const RuleId negative = MagnitudeRule(grammar, is_integer, std::max(smallest, -high), -low);
  return grammar.Choice({MagnitudeRule(grammar, is_integer, std::max(0.0L, low), high),
                         grammar.Sequence({minus, negative})});
}

RuleId CharacterRule(Grammar& grammar, char32_t end) {
  const bool is_quoted = end == '"' || end == '\'';
  const RuleId character =
      CharacterOtherThan(grammar, is_quoted ? Symbols{end, '\\', '\t', '\n'} : Symbols{end});
  const auto add = [&](RuleId part) { grammar.AddToChoice(character, part); };
  if (end == '\'') add(grammar.Sequence({grammar.Literal("\\"), grammar.AnyOf("'\"\\nrt")}));
  if (end != '"') return character;
  // Half of a surrogate pair is no character.
  const RuleId d = grammar.AnyOf("dD");
  const RuleId code = grammar.Choice(
      {ShapeRule(grammar, "#xxx|[a-c]xxx|[A-C]xxx|[e-f]xxx|[E-F]xxx|d[0-7]xx|D[0-7]xx"),
       grammar.Sequence({d, grammar.AnyOf("89abAB"), ShapeRule(grammar, "xx\\u"), d,
                         ShapeRule(grammar, "[c-f]xx|[C-F]xx")})});
  const RuleId escape =
      grammar.Choice({grammar.AnyOf("\"\\/bfnrt"), grammar.Sequence({grammar.Literal("u"), code})});
  add(grammar.Sequence({grammar.Literal("\\"), escape}));
  return character;
}

RuleId TextBeforeTagRule(Grammar& grammar, const Symbols& tag) {
  // A start of the tag may be followed by another start, and then by what breaks it off.
  const RuleId starts = grammar.Choice();
  const RuleId broken = grammar.Choice();
  for (size_t length = 1; length < tag.size(); ++length) {
    const RuleId start = grammar.Literal(tag.substr(0, length));
    grammar.AddToChoice(starts, start);
    grammar.AddToChoice(
        broken, grammar.Sequence({start, CharacterOtherThan(grammar, {tag[0], tag[length]})}));
  }
  return grammar.Choice({CharacterOtherThan(grammar, {tag[0]}),
                         grammar.Sequence({grammar.Repeat(starts, 0, kUnlimited), broken})});
}

RuleId UnescapedTextRule(Grammar& grammar) {
  const RuleId apostrophe = grammar.Sequence(
      {ShapeRule(grammar, "'|' "), ShapeRule(grammar, "[a-z]|[A-Z]|#|[\xC3-\xDF][\x80-\xBF]")});
  // These would hide the closing quote, or start an escape that may be malformed.
  const RuleId backslash =
      grammar.Sequence({grammar.Literal("\\"), CharacterOtherThan(grammar, U"'xuU")});
  return grammar.Choice({CharacterOtherThan(grammar, U"'\\"), apostrophe, backslash});
}

std::optional<RuleId> FormatRule(Grammar& grammar, std::string_view format) {
  if (format == "date") return DateRule(grammar);
  if (format == "time") return TimeRule(grammar);
  if (format == "date-time")
    return grammar.Sequence({DateRule(grammar), grammar.Literal("T"), TimeRule(grammar)});
  if (format == "uuid") return ShapeRule(grammar, "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx");
  return std::nullopt;
}

}  // namespace lapidary
