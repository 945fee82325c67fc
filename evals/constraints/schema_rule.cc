#include "evals/constraints/schema_rule.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "evals/constraints/scalar_rules.h"
#include "evals/constraints/schema.h"
#include "util/error.h"
#include "util/jinja/print.h"

namespace lapidary {
namespace {

// What stands between the quotes of a string that ends at `end`.
Symbols StringBody(const std::string& text, char32_t end) {
  if (end == '\'') {
    const jinja::Text escaped = jinja::EscapeForPython(jinja::Text(text), '\'');
    return AsSymbols(escaped.view());
  }
  if (end != '"') return AsSymbols(text);
  const std::string quoted = OrderedJson(text).dump();
  return AsSymbols(std::string_view(quoted).substr(1, quoted.size() - 2));
}

std::string SortKey(std::string name, const ValueSyntax& syntax) {
  for (char& byte : name) {
    if (syntax.sort_ignores_case && byte >= 'A' && byte <= 'Z') byte += 'a' - 'A';
  }
  return name;
}

class SchemaCompiler {
 public:
  SchemaCompiler(Grammar& grammar, const OrderedJson& root, const Syntaxes& syntax)
      : grammar_(grammar), root_(root), syntax_(syntax) {
    const RuleId indent = grammar_.Repeat(grammar_.AnyOf(" \t"), 0, 32);
    gap_ = grammar_.Optional(grammar_.Choice(
        {grammar_.Literal(" "), grammar_.Sequence({grammar_.Literal("\n"), indent})}));
  }

  RuleId Compile() {
    try {
      return Value(Schema(root_), 0);
    } catch (const Error& error) {
      if (property_.empty()) throw;
      Fail("in the property {}, {}", Excerpt(property_), error.what());
    }
  }

 private:
  struct Property {
    std::string name;
    const OrderedJson* schema;
    bool is_required;
  };

  // `place` is an index of the syntaxes.
  // Equal schemas share a rule, which is also how a schema comes to hold itself.
  RuleId Value(const Schema& schema, size_t place) {
    constexpr int64_t kDeepest = 200;
    constexpr size_t kMostBytes = 32 << 20;
    const auto [found, is_new] = values_.try_emplace({place, schema.keywords().dump()});
    if (!is_new) return found->second;
    const RuleId choice = found->second = grammar_.Choice();
    const auto add = [&](RuleId part) { grammar_.AddToChoice(choice, part); };
    Require(++nesting_ <= kDeepest, "schemas nest more than {} deep", kDeepest);
    bytes_ += found->first.second.size();
    Require(bytes_ <= kMostBytes, "the schema is too large once its references are followed");
    if (const auto alternatives = schema.Alternatives(root_)) {
      for (const Schema& alternative : *alternatives) add(Value(alternative, place));
    } else if (const auto values = schema.ListedValues()) {
      for (const OrderedJson& value : *values) add(Marks(Spell(value, place)));
    } else {
      for (const std::string& type : schema.TypesToWrite()) add(OfType(type, schema, place));
    }
    --nesting_;
    return choice;
  }

  RuleId OfType(const std::string& type, const Schema& schema, size_t place) {
    const ValueSyntax& syntax = syntax_[place];
    if (type == "object") return Object(schema, place);
    if (type == "array") return List(schema, place);
    if (type == "string") return QuotedEitherWay(schema, syntax);
    if (type == "boolean") return grammar_.Choice({Marks(syntax.yes), Marks(syntax.no)});
    if (type == "null") return Marks(syntax.null);
    return NumberRule(grammar_, type == "integer", schema.Minimum(), schema.Maximum());
  }

  // Symbols that may hold gaps.
  RuleId Marks(const Symbols& symbols) {
    const auto [found, is_new] = marks_.try_emplace(symbols);
    if (!is_new) return found->second;
    std::vector<RuleId> parts;
    size_t start = 0;
    for (size_t gap = 0; (gap = symbols.find(kGap, start)) != Symbols::npos; start = gap + 1)
      parts.insert(parts.end(), {grammar_.Literal(symbols.substr(start, gap - start)), gap_});
    parts.push_back(grammar_.Literal(symbols.substr(start)));
    return found->second = parts.size() == 1 ? parts[0] : grammar_.Sequence(parts);
  }

  Symbols Key(const std::string& name, size_t place) const {
    const Symbols& middle = syntax_[place].object.middle;
    return StringBody(name, middle[0]) + middle;
  }

  Symbols Spell(const OrderedJson& value, size_t place) const {
    const ValueSyntax& syntax = syntax_[place];
    if (value.is_null()) return syntax.null;
    if (value.is_boolean()) return value == true ? syntax.yes : syntax.no;
    if (value.is_number()) return AsSymbols(value.dump());
    if (value.is_string()) {
      return syntax.open_quote + StringBody(value.get<std::string>(), syntax.string_end) +
             syntax.close_quote;
    }
    const ValueSyntax::Punctuation& marks = value.is_object() ? syntax.object : syntax.list;
    Symbols symbols;
    for (const auto& item : value.items()) {
      symbols += symbols.empty() ? marks.open : marks.between;
      if (value.is_object()) symbols += Key(item.key(), place);
      symbols += Spell(item.value(), marks.inner);
    }
    return value.empty() ? marks.empty : symbols + marks.close;
  }

  RuleId Text(char32_t end, int64_t min, int64_t max) {
    if (!characters_.contains(end)) characters_[end] = CharacterRule(grammar_, end);
    return grammar_.Text(characters_[end], min, max);
  }

  RuleId FreeText(const ValueSyntax& syntax, int64_t min, int64_t max) {
    const Symbols& tag = syntax.closing_tag;
    if (max != kUnlimited || (tag.empty() && !syntax.lacks_escapes))
      return Text(syntax.string_end, min, max);
    const auto [found, is_new] = pieces_.try_emplace(tag);
    if (is_new)
      found->second = tag.empty() ? UnescapedTextRule(grammar_) : TextBeforeTagRule(grammar_, tag);
    return grammar_.Text(found->second, min, max);
  }

  RuleId String(const Schema& schema, const ValueSyntax& syntax) {
    constexpr int64_t kShortestFormat = 9;
    constexpr int64_t kLongestFormat = 36;
    const int64_t min = schema.Count("minLength", 0);
    const int64_t max = schema.Count("maxLength", kUnlimited);
    const OrderedJson* const format = schema.Find("format");
    const std::optional<RuleId> formatted =
        format == nullptr ? std::nullopt : FormatRule(grammar_, format->get<std::string>());
    Require(!formatted || (min <= kShortestFormat && max >= kLongestFormat),
            R"("minLength" and "maxLength" are not supported beside this "format": remove them)");
    return grammar_.Sequence({Marks(syntax.open_quote),
                              formatted ? *formatted : FreeText(syntax, min, max),
                              Marks(syntax.close_quote)});
  }

  // Python has two quotes, and a model takes the double one for a text with an apostrophe.
  RuleId QuotedEitherWay(const Schema& schema, const ValueSyntax& syntax) {
    const RuleId usual = String(schema, syntax);
    if (syntax.open_quote != U"'") return usual;
    return grammar_.Choice({usual, String(schema, JsonSyntax()[0])});
  }

  RuleId Enclosed(const ValueSyntax::Punctuation& marks, RuleId content, bool may_be_empty) {
    const RuleId filled = grammar_.Sequence({Marks(marks.open), content, Marks(marks.close)});
    return may_be_empty ? grammar_.Choice({filled, Marks(marks.empty)}) : filled;
  }

  // One item or more, and from `min` to `max`.
  RuleId Items(RuleId item, const Symbols& between, int64_t min, int64_t max) {
    const RuleId more =
        grammar_.Repeat(grammar_.Sequence({Marks(between), item}), std::max<int64_t>(min - 1, 0),
                        max == kUnlimited ? max : max - 1);
    return grammar_.Sequence({item, more});
  }

  RuleId List(const Schema& schema, size_t place) {
    const ValueSyntax::Punctuation& marks = syntax_[place].list;
    const int64_t min = schema.Count("minItems", 0);
    const int64_t max = schema.Count("maxItems", kUnlimited);
    const OrderedJson prefix = schema.keywords().value("prefixItems", OrderedJson::array());
    const int64_t fixed = std::min(std::ssize(prefix), max);
    const RuleId item = Value(Schema(schema.keywords().value("items", anything_)), marks.inner);
    RuleId rest = Items(item, marks.between, min - fixed, max == kUnlimited ? max : max - fixed);
    for (int64_t index = fixed; index-- > 0;) {
      rest = grammar_.Sequence({Marks(marks.between), rest});
      rest = grammar_.Sequence({Value(Schema(prefix[index]), marks.inner),
                                index + 1 >= min ? grammar_.Optional(rest) : rest});
    }
    return Enclosed(marks, rest, min == 0);
  }

  // With keys of the model's choosing.
  RuleId Dictionary(const OrderedJson& values, size_t place) {
    const ValueSyntax::Punctuation& marks = syntax_[place].object;
    const RuleId letter = grammar_.Choice({grammar_.Range('a', 'z'), grammar_.Range('A', 'Z'),
                                           grammar_.Range('0', '9'), grammar_.Literal("_")});
    const RuleId key =
        marks.middle[0] == '"' ? Text('"', 0, kUnlimited) : grammar_.Repeat(letter, 1, kUnlimited);
    const RuleId member =
        grammar_.Sequence({key, Marks(marks.middle), Value(Schema(values), marks.inner)});
    return Enclosed(marks, Items(member, marks.between, 0, kUnlimited), true);
  }

  std::vector<Property> PropertiesOf(const Schema& schema) const {
    std::vector<Property> properties;
    if (const OrderedJson* named = schema.Find("properties")) {
      for (const auto& item : named->items())
        properties.push_back({item.key(), &item.value(), false});
    }
    const OrderedJson* const others = schema.Find("additionalProperties");
    for (const OrderedJson& required : schema.keywords().value("required", OrderedJson::array())) {
      const auto name = required.get<std::string>();
      const auto found = std::ranges::find(properties, name, &Property::name);
      if (found != properties.end()) {
        found->is_required = true;
      } else {
        Require(properties.size() < kMaxOrderedKeys, "more than {} properties are required",
                kMaxOrderedKeys);
        properties.push_back({name, others == nullptr ? &anything_ : others, true});
      }
    }
    return properties;
  }

  RuleId Object(const Schema& schema, size_t place) {
    std::vector<Property> properties = PropertiesOf(schema);
    if (properties.empty()) {
      const OrderedJson usual = schema.Find("properties") == nullptr;
      return Dictionary(schema.keywords().value("additionalProperties", usual), place);
    }
    if (syntax_[place].sorts_keys) {
      std::ranges::stable_sort(properties, {}, [&](const Property& property) {
        return SortKey(property.name, syntax_[place]);
      });
    }
    const ValueSyntax::Punctuation& marks = syntax_[place].object;
    // The members from some property on, if none has been written yet, and if one has.
    RuleId first = grammar_.Choice();
    RuleId later = grammar_.Sequence({});
    for (size_t index = properties.size(); index-- > 0;) {
      const auto& [name, value, is_required] = properties[index];
      const size_t outer = property_.size();
      property_ += (outer == 0 ? "" : ".") + name;
      const RuleId members =
          grammar_.Sequence({Marks(Key(name, place)), Value(Schema(*value), marks.inner), later});
      property_.resize(outer);
      const RuleId continued = grammar_.Sequence({Marks(marks.between), members});
      first = is_required ? members : grammar_.Choice({members, first});
      later = is_required ? continued : grammar_.Choice({continued, later});
    }
    return Enclosed(marks, first, std::ranges::none_of(properties, &Property::is_required));
  }

  Grammar& grammar_;
  const OrderedJson& root_;
  const Syntaxes& syntax_;
  const OrderedJson anything_ = true;
  RuleId gap_;
  std::map<std::pair<size_t, std::string>, RuleId> values_;
  std::map<Symbols, RuleId> marks_;
  std::map<char32_t, RuleId> characters_;
  std::map<Symbols, RuleId> pieces_;  // Of strings of unlimited length, by their closing tag.
  std::string property_;              // The one at hand, as "address.city".
  int64_t nesting_ = 0;
  size_t bytes_ = 0;
};

}  // namespace

Syntaxes JsonSyntax() {
  const auto gapped = [](Symbols symbols) {
    std::ranges::replace(symbols, U' ', kGap);
    return symbols;
  };
  Syntaxes syntax(1);
  ValueSyntax& json = syntax[0];
  json.object = {gapped(U"{ \""), gapped(U"\": "), gapped(U", \""), gapped(U" }"), U"{}"};
  json.list = {gapped(U"[ "), U"", gapped(U", "), gapped(U" ]"), U"[]"};
  json.open_quote = json.close_quote = U"\"";
  json.yes = U"true";
  json.no = U"false";
  json.null = U"null";
  return syntax;
}

RuleId SchemaRule(Grammar& grammar, const OrderedJson& schema, const Syntaxes& syntax) {
  return SchemaCompiler(grammar, schema, syntax).Compile();
}

}  // namespace lapidary
